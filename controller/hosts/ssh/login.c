/* Whether libssh2 can honour the config, and the connection up to the key exchange. */
#include "controller/hosts/ssh/login.h"

#include "base/fd.h"
#include "base/units.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

/* To ignore one of these would reach another machine, or check it less. */
static const char *const foreign_keywords[] = {
    "ProxyJump",       "ProxyCommand",      "BindAddress",      "BindInterface",
    "RevokedHostKeys", "KnownHostsCommand", "VerifyHostKeyDNS", "CheckHostIP",
};

static const struct {
    const char *keyword;
    int method;
} algorithm_lists[] = {
    { "KexAlgorithms", LIBSSH2_METHOD_KEX }, { "Ciphers", LIBSSH2_METHOD_CRYPT_CS },
    { "Ciphers", LIBSSH2_METHOD_CRYPT_SC },  { "MACs", LIBSSH2_METHOD_MAC_CS },
    { "MACs", LIBSSH2_METHOD_MAC_SC },
};

const char *login_last_error(const struct login *login)
{
    char *text = NULL;
    libssh2_session_last_error(login->session, &text, NULL, 0);
    return text ? text : "";
}

static uint64_t timeout_ms(const struct login *login)
{
    const char *text = ssh_config_get(login->config, "connecttimeout");
    uint64_t ms = 0;
    struct error ignored;
    return text && units_parse_time(text, &ms, &ignored) == 0 && ms
               ? ms
               : login->config->settings->connect_timeout_ms;
}

static int check_config(const struct login *login, struct error *err)
{
    const struct ssh_config *config = login->config;
    for (size_t i = 0; i < COUNT_OF(foreign_keywords); i++)
        if (ssh_config_is_on(config, foreign_keywords[i], false))
            return error_set(err, 0, "libssh2 cannot honour %s", foreign_keywords[i]);
    const char *master = ssh_config_get(config, "controlpath");
    if (login->has_fallback && master && access(master, F_OK) == 0)
        return error_set(err, 0, "libssh2 cannot share the open connection at %s", master);
    return 0;
}

/* libssh2 1.10 would drop the names that it lacks by itself, but with an overlapping memcpy(). */
static void add_supported(const struct login *login, int method, const char *wanted,
                          struct strings *chosen)
{
    const char **supported = NULL;
    int count = libssh2_session_supported_algs(login->session, method, &supported);
    auto_strings struct strings names = { 0 };
    strings_split(&names, wanted, ",");
    array_each(name, &names)
        for (int i = 0; i < count; i++)
            if (string_is(*name, supported[i]))
                strings_add(chosen, *name);
    if (count > 0)
        libssh2_free(login->session, (void *)supported);
}

static int set_algorithms(const struct login *login, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(algorithm_lists); i++) {
        const char *wanted = ssh_config_get(login->config, algorithm_lists[i].keyword);
        int method = algorithm_lists[i].method;
        if (!wanted || strchr("+^", *wanted))
            continue;
        auto_strings struct strings chosen = { 0 };
        add_supported(login, method, wanted, &chosen);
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

int login_prepare(struct login *login, struct error *err)
{
    login->session = libssh2_init(0) == 0 ? libssh2_session_init_ex(NULL, NULL, NULL, login) : NULL;
    if (!login->session)
        return error_set(err, 0, "cannot set up libssh2");
    login_prepare_tunnel(login);
    libssh2_session_set_timeout(login->session, (long)timeout_ms(login));
    if (check_config(login, err) < 0 || set_algorithms(login, err) < 0) {
        login->cannot_serve = true;
        return -1;
    }
    return login_prepare_keys(login, err) < 0 ? -1 : login_prepare_host_key(login, err);
}

static int connect_to(const struct addrinfo *address, uint64_t wait_ms)
{
    auto_close int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || (connect(fd, address->ai_addr, address->ai_addrlen) < 0 && errno != EINPROGRESS))
        return -1;
    int fault = ETIMEDOUT;
    if (poll(&(struct pollfd){ fd, POLLOUT, 0 }, 1,
             wait_ms ? (int)SMALLER(wait_ms, INT32_MAX) : -1) > 0)
        (void)getsockopt(fd, SOL_SOCKET, SO_ERROR, &fault, &(socklen_t){ sizeof fault });
    (void)setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    errno = fault;
    return fault ? -1 : fd_take(&fd);
}

static int open_socket(struct login *login, struct error *err)
{
    const struct ssh_config *config = login->config;
    const char *family = ssh_config_get(config, "addressfamily");
    struct addrinfo hints = { .ai_socktype = SOCK_STREAM,
                              .ai_family = string_is(family, "inet")    ? AF_INET
                                           : string_is(family, "inet6") ? AF_INET6
                                                                        : AF_UNSPEC };
    struct addrinfo *found = NULL;
    int fault = getaddrinfo(config->host_name, config->port, &hints, &found);
    if (fault)
        return error_set(err, 0,
                         "cannot look up %s: %s\ncheck the name, or give it a [host] section in "
                         "rrun.conf or a Host block in your SSH config",
                         config->host_name, gai_strerror(fault));
    /* A dead address must leave time for the others. */
    for (const struct addrinfo *at = found; at && login->socket_fd < 0; at = at->ai_next)
        login->socket_fd = connect_to(at, timeout_ms(login) / (at->ai_next ? 3 : 1));
    fault = errno;
    freeaddrinfo(found);
    if (login->socket_fd >= 0)
        return 0;
    error_format(err, fault, "cannot connect to %s port %s", config->host_name, config->port);
    return error_hint(err, "check that the host is up and that sshd listens there");
}

int login_connect(struct login *login, struct error *err)
{
    if (open_socket(login, err) < 0)
        return -1;
    int fault = libssh2_session_handshake(login->session, login->socket_fd);
    if (!fault)
        return 0;
    if (fault == LIBSSH2_ERROR_TIMEOUT)
        return error_set(err, 0, "no SSH server answered on port %s within %s", login->config->port,
                         units_show_time(timeout_ms(login)).text);
    const char *banner = libssh2_session_banner_get(login->session);
    if (!banner || !string_after(banner, "SSH-"))
        return error_set(err, 0, SSH_TURNED_AWAY ": the server hung up before it greeted");
    /* Only a want of common algorithms may be left to ssh, and not a bad signature. */
    login->cannot_serve = !libssh2_hostkey_hash(login->session, LIBSSH2_HOSTKEY_HASH_SHA256);
    return error_set(err, 0, "the key exchange failed: %s", login_last_error(login));
}

void login_clear(struct login *login)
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
}
