/* Whether libssh2 can honour the config, and the connection up to the key exchange. */
#include "controller/links/ssh/login.h"

#include "base/fd.h"
#include "base/units.h"
#include "controller/links/ssh/socket.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* To ignore one of these would reach another machine, or check it less. */
static const char *const foreign_keywords[] = {
    "ProxyJump",     "ProxyCommand",    "BindAddress",
    "BindInterface", "RevokedHostKeys", "KnownHostsCommand",
};
static const char *const foreign_switches[] = { "VerifyHostKeyDNS", "CheckHostIP" };

enum {
    LIBSSH2_CLOCK_STEP_MS = 1000 /* so its timeout can strike this much too early */
};

/* Left to itself, libssh2 would also agree to SHA-1 key exchanges, CBC, RC4 and MD5. */
#define USUAL_EXCHANGES "curve25519-*,ecdh-*,diffie-hellman-*-sha256,diffie-hellman-*-sha512"
#define USUAL_CIPHERS "aes*-gcm@*,aes*-ctr,chacha20-*"
#define USUAL_MACS "hmac-sha2-*,hmac-sha1-etm@*,hmac-sha1"

static const struct {
    const char *keyword, *usual;
    int method;
} algorithm_lists[] = {
    { "KexAlgorithms", USUAL_EXCHANGES, LIBSSH2_METHOD_KEX },
    { "Ciphers", USUAL_CIPHERS, LIBSSH2_METHOD_CRYPT_CS },
    { "Ciphers", USUAL_CIPHERS, LIBSSH2_METHOD_CRYPT_SC },
    { "MACs", USUAL_MACS, LIBSSH2_METHOD_MAC_CS },
    { "MACs", USUAL_MACS, LIBSSH2_METHOD_MAC_SC },
};

static int check_config(const struct ssh_login *login, struct error *err)
{
    const struct ssh_config *config = login->config;
    for (size_t i = 0; i < COUNT_OF(foreign_keywords); i++)
        if (ssh_config_get(config, foreign_keywords[i]))
            return error_set(err, 0, "libssh2 cannot honour %s", foreign_keywords[i]);
    for (size_t i = 0; i < COUNT_OF(foreign_switches); i++)
        if (ssh_config_is_on(config, foreign_switches[i], false))
            return error_set(err, 0, "libssh2 cannot honour %s", foreign_switches[i]);
    const char *master = ssh_config_get(config, "controlpath");
    if (login->has_fallback && master && access(master, F_OK) == 0)
        return error_set(err, 0, "libssh2 cannot share the open connection at %s", master);
    return 0;
}

/* libssh2 1.10 would drop the names that it lacks by itself, but with an overlapping memcpy(). */
static void add_supported(const struct ssh_login *login, int method, const char *wanted,
                          struct strings *chosen)
{
    const char **supported = NULL;
    int count = libssh2_session_supported_algs(login->session, method, &supported);
    auto_strings struct strings names = { 0 };
    strings_split(&names, wanted, ",");
    array_each(name, &names)
        for (int i = 0; i < count; i++)
            if (ssh_patterns_match(*name, supported[i]))
                strings_add_new(chosen, supported[i]);
    if (count > 0)
        libssh2_free(login->session, (void *)supported);
}

static int set_algorithms(const struct ssh_login *login, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(algorithm_lists); i++) {
        const char *wanted = ssh_config_get(login->config, algorithm_lists[i].keyword);
        int method = algorithm_lists[i].method;
        wanted = wanted ? wanted : "+";
        auto_strings struct strings chosen = { 0 };
        if (strchr("+^", *wanted))
            add_supported(login, method, algorithm_lists[i].usual, &chosen);
        add_supported(login, method, wanted + strspn(wanted, "+^"), &chosen);
        bool has_some = chosen.count && *wanted != '-';
        /* libssh2 1.11.0 offers these extensions only if they are in the list. */
        add_supported(login, method, "ext-info-c,kex-strict-c-v00@openssh.com", &chosen);
        auto_free char *list = strings_join(&chosen, ",");
        if (!has_some || libssh2_session_method_pref(login->session, method, list))
            return error_set(err, 0, "libssh2 cannot honour %s %s", algorithm_lists[i].keyword,
                             wanted);
    }
    return 0;
}

int login_prepare(struct ssh_login *login, struct error *err)
{
    login->session = libssh2_init(0) == 0 ? libssh2_session_init_ex(NULL, NULL, NULL, login) : NULL;
    if (!login->session)
        return error_set(err, 0, "cannot set up libssh2");
    login_prepare_tunnel(login);
    login->is_direct = check_config(login, err) == 0;
    if (!login->is_direct || set_algorithms(login, err) < 0) {
        login->cannot_serve = true;
        return -1;
    }
    return login_prepare_keys(login, err) < 0 ? -1 : login_prepare_host_key(login, err);
}

int login_connect(struct ssh_login *login, struct error *err)
{
    if ((login->socket_fd = socket_open(login->config, err)) < 0)
        return -1;
    uint64_t timeout_ms = ssh_config_timeout_ms(login->config);
    libssh2_session_set_timeout(login->session,
                                timeout_ms ? (long)timeout_ms + LIBSSH2_CLOCK_STEP_MS : 0);
    int fault = libssh2_session_handshake(login->session, login->socket_fd);
    /* From here on it would count the time that the user takes to answer rrun or ssh-agent. */
    libssh2_session_set_timeout(login->session, 0);
    if (!fault)
        return 0;
    if (fault == LIBSSH2_ERROR_TIMEOUT)
        return error_set(err, 0, "no SSH server answered on port %s within %s", login->config->port,
                         units_show_time(timeout_ms).text);
    const char *banner = libssh2_session_banner_get(login->session);
    if (!banner || !string_after(banner, "SSH-"))
        return error_set(err, 0, SSH_TURNED_AWAY ": the server hung up before it greeted");
    /* Only a want of common algorithms may be left to ssh, and not a bad signature. */
    login->cannot_serve = !libssh2_hostkey_hash(login->session, LIBSSH2_HOSTKEY_HASH_SHA256);
    return error_set(err, 0, "the key exchange failed: %s", login_last_error(login));
}

void login_clear(struct ssh_login *login)
{
    if (login->socket_fd >= 0)
        shutdown(login->socket_fd, SHUT_RDWR);
    login->queues_sends = false;
    if (login->session)
        libssh2_session_free(login->session);
    fd_close(&login->socket_fd);
    known_hosts_clear(&login->known);
    strings_clear(&login->known_hosts_paths);
    buffer_clear(&login->unsent);
    free(login->ending);
}
