/* Proving who the user is: ssh-agent's keys, then key files, and last whatever needs a question. */
#include "controller/links/ssh/login.h"

#include "controller/links/ssh/prompt.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    TRIES_MAX = 3
};

struct identity_file {
    const char *path;
    struct key_file key;
    bool tried;
};

struct authentication {
    struct ssh_login *login;
    const struct ssh_config *config;
    struct strings paths;
    ARRAY(struct identity_file) files;
    struct strings notes;  /* what became of each key */
    bool is_dry;           /* it only looks for a key that could be offered */
    bool has_foreign_keys; /* that only the system's ssh can use */
};

static bool can_use(struct authentication *auth, const char *name, const char *type)
{
    if (!type || key_type_algorithms(type))
        return true;
    strings_format(&auth->notes, "%s: libssh2 %s cannot use a key of type %s", name,
                   libssh2_version(0), type);
    auth->has_foreign_keys = true;
    return false;
}

static bool note_outcome(struct authentication *auth, const char *name, int fault)
{
    if (fault && !auth->login->ending)
        strings_format(&auth->notes, "%s: %s", name,
                       fault == LIBSSH2_ERROR_AUTHENTICATION_FAILED
                           ? "not accepted"
                           : login_last_error(auth->login));
    return !fault;
}

static void read_files(struct authentication *auth)
{
    ssh_config_identity_files(auth->config, &auth->paths);
    auth->has_foreign_keys = ssh_config_get(auth->config, "certificatefile") ||
                             ssh_config_get(auth->config, "pkcs11provider");
    array_each(path, &auth->paths) {
        struct identity_file file = { .path = *path };
        struct error why;
        if (key_file_read(*path, &file.key, &why) == 0)
            array_push(&auth->files, file);
        else if (why.code != ENOENT)
            strings_add(&auth->notes, why.text);
        auto_free char *certificate = xformat("%s-cert.pub", *path);
        if (access(certificate, F_OK) == 0)
            (void)can_use(auth, certificate, "certificate");
    }
}

static struct identity_file *file_with(const struct authentication *auth, struct public_key key)
{
    array_each(file, &auth->files)
        if (key.size && file->key.public_key.size == key.size &&
            memcmp(file->key.public_key.data, key.data, key.size) == 0)
            return file;
    return NULL;
}

static bool try_agent_keys(struct authentication *auth, LIBSSH2_AGENT *agent, bool of_files)
{
    for (struct libssh2_agent_publickey *held = NULL;
         libssh2_agent_get_identity(agent, &held, held) == 0;) {
        struct public_key key = { held->blob, held->blob_len };
        struct identity_file *file = file_with(auth, key);
        if ((file != NULL) != of_files)
            continue;
        auto_free char *type = public_key_type(key);
        auto_free char *name = xformat("ssh-agent's key %s", held->comment);
        if (!can_use(auth, name, type))
            continue;
        if (auth->is_dry)
            return true;
        int fault = libssh2_agent_userauth(agent, auth->config->user, held);
        if (note_outcome(auth, name, fault))
            return true;
        if (file)
            file->tried = fault == LIBSSH2_ERROR_AUTHENTICATION_FAILED;
    }
    return false;
}

static char *agent_path(const struct ssh_config *config)
{
    const char *named = ssh_config_get(config, "identityagent");
    if (!named && ssh_config_has(config, "identityagent"))
        return NULL;
    if (!named || string_is(named, "SSH_AUTH_SOCK"))
        named = "$SSH_AUTH_SOCK";
    if (named[0] != '$' || named[1] == '{')
        return ssh_config_expand(config, named);
    const char *path = getenv(named + 1);
    return path ? xstrdup(path) : NULL;
}

/* A server allows few tries, so the keys that the config names go first. */
static bool try_agent(struct authentication *auth)
{
    auto_free char *path = agent_path(auth->config);
    LIBSSH2_AGENT *agent = path ? libssh2_agent_init(auth->login->session) : NULL;
    if (!agent)
        return false;
    libssh2_agent_set_identity_path(agent, path);
    bool done = libssh2_agent_connect(agent) == 0 && libssh2_agent_list_identities(agent) == 0 &&
                (try_agent_keys(auth, agent, true) ||
                 (!ssh_config_is_on(auth->config, "identitiesonly", false) &&
                  try_agent_keys(auth, agent, false)));
    libssh2_agent_free(agent);
    return done;
}

static int offer_file(const struct authentication *auth, const char *path, const char *passphrase)
{
    const char *user = auth->config->user;
    return libssh2_userauth_publickey_fromfile_ex(auth->login->session, user,
                                                  (unsigned)strlen(user), NULL, path, passphrase);
}

// NOLINTNEXTLINE(readability-non-const-parameter): libssh2 sets the signature
static LIBSSH2_USERAUTH_PUBLICKEY_SIGN_FUNC(decline_to_sign)
{
    (void)session, (void)sig, (void)sig_len, (void)data, (void)data_len, (void)abstract;
    return -1;
}

/* A signature is called for only once the server has said that it would take the key. */
static bool server_declines(struct authentication *auth, const struct identity_file *file)
{
    const struct buffer *key = &file->key.public_key;
    if (!key->size)
        return false;
    int fault = libssh2_userauth_publickey(auth->login->session, auth->config->user,
                                           (const unsigned char *)key->data, key->size,
                                           decline_to_sign, &(void *){ NULL });
    return fault != LIBSSH2_ERROR_PUBLICKEY_UNVERIFIED && !note_outcome(auth, file->path, fault);
}

static bool try_encrypted_file(struct authentication *auth, const struct identity_file *file)
{
    if (!ssh_config_may_ask(auth->config)) {
        strings_format(&auth->notes,
                       "%s: there is no terminal to ask for its passphrase; add it to ssh-agent",
                       file->path);
        return false;
    }
    if (auth->is_dry)
        return true;
    if (server_declines(auth, file) || auth->login->ending)
        return false;
    auto_free char *question = xformat("Enter passphrase for key '%s': ", file->path);
    for (int round = 0; round < TRIES_MAX; round++) {
        auto_forget char *answer = prompt_ask(&auth->config->settings->asker, question, true);
        if (!answer || !*answer)
            break;
        int fault = offer_file(auth, file->path, answer);
        if (fault != LIBSSH2_ERROR_FILE)
            return note_outcome(auth, file->path, fault);
    }
    /* The user has been asked enough. */
    auth->login->cannot_serve = false;
    strings_format(&auth->notes, "%s: the passphrase was wrong or not given", file->path);
    return false;
}

static bool try_files(struct authentication *auth, bool encrypted)
{
    array_each(file, &auth->files) {
        if (file->tried || !file->key.is_private || file->key.is_encrypted != encrypted ||
            !can_use(auth, file->path, file->key.type))
            continue;
        if (file->key.is_exposed)
            strings_format(&auth->notes, "%s: others may read it; chmod 600 makes it usable",
                           file->path);
        else if (encrypted ? try_encrypted_file(auth, file)
                           : auth->is_dry ||
                                 note_outcome(auth, file->path, offer_file(auth, file->path, "")))
            return true;
    }
    return false;
}

static LIBSSH2_USERAUTH_KBDINT_RESPONSE_FUNC(answer_challenge)
{
    struct ssh_login *login = *abstract;
    const struct ssh_config *config = login->config;
    auto_buffer struct buffer text = { 0 };
    if (name_len > 0)
        buffer_format(&text, "%.*s\n", name_len, name);
    if (instruction_len > 0)
        buffer_format(&text, "%.*s\n", instruction_len, instruction);
    if (text.size && !num_prompts)
        prompt_tell(&config->settings->asker, text.data);
    for (int i = 0; i < num_prompts && !login->ending; i++) {
        buffer_format(&text, "(%s@%s) %.*s", config->user, config->host_name,
                      (int)prompts[i].length,
                      prompts[i].length ? (const char *)prompts[i].text : "");
        auto_forget char *answer =
            prompt_ask(&config->settings->asker, text.data, !prompts[i].echo);
        buffer_consume(&text, text.size);
        responses[i].text = xstrdup(answer ? answer : "");
        responses[i].length = (unsigned)strlen(responses[i].text);
        /* libssh2 cannot be told to give up, and an empty answer would count towards a lockout. */
        if (!answer) {
            shutdown(login->socket_fd, SHUT_RDWR);
            login->ending = xstrdup("the server's question was not answered");
        }
    }
}

static bool is_wanted(const struct ssh_config *config, const char *method, const char *keyword)
{
    const char *preferred = ssh_config_get(config, "preferredauthentications");
    return ssh_config_is_on(config, keyword, true) &&
           (!preferred || ssh_patterns_match(preferred, method));
}

static bool try_challenges(struct authentication *auth)
{
    const char *user = auth->config->user;
    for (int round = 0; round < TRIES_MAX && !auth->login->ending; round++)
        if (libssh2_userauth_keyboard_interactive_ex(auth->login->session, user,
                                                     (unsigned)strlen(user), answer_challenge) == 0)
            return true;
    if (!auth->login->ending)
        strings_add(&auth->notes, "the answers were not accepted");
    return false;
}

static bool try_password(struct authentication *auth)
{
    const struct ssh_config *config = auth->config;
    auto_free char *question = xformat("%s@%s's password: ", config->user, config->host_name);
    for (int round = 0; round < TRIES_MAX && !auth->login->ending; round++) {
        auto_forget char *answer = prompt_ask(&config->settings->asker, question, true);
        if (!answer)
            break;
        if (libssh2_userauth_password_ex(auth->login->session, config->user,
                                         (unsigned)strlen(config->user), answer,
                                         (unsigned)strlen(answer), NULL) == 0)
            return true;
    }
    if (!auth->login->ending)
        strings_add(&auth->notes, "the password was wrong or not given");
    return false;
}

static bool try_without_keys(struct authentication *auth)
{
    const struct ssh_config *config = auth->config;
    LIBSSH2_SESSION *session = auth->login->session;
    /* To ask for the list is to try the method "none", which some servers accept. */
    const char *offered =
        libssh2_userauth_list(session, config->user, (unsigned)strlen(config->user));
    if (!offered || !ssh_config_may_ask(config))
        return libssh2_userauth_authenticated(session);
    bool challenges = ssh_patterns_match(offered, "keyboard-interactive") &&
                      is_wanted(config, "keyboard-interactive", "kbdinteractiveauthentication");
    bool password = ssh_patterns_match(offered, "password") &&
                    is_wanted(config, "password", "passwordauthentication");
    return (challenges && try_challenges(auth)) || (password && try_password(auth));
}

static bool try_all(struct authentication *auth)
{
    bool has_fallback = auth->login->has_fallback;
    /* To ask whether the server takes keys would cost a round trip. */
    if (is_wanted(auth->config, "publickey", "pubkeyauthentication")) {
        read_files(auth);
        if (try_agent(auth) || try_files(auth, false))
            return true;
        /* No passphrase is asked for while ssh might get in without one. */
        if (!(has_fallback && auth->has_foreign_keys) && try_files(auth, true))
            return true;
    }
    return !has_fallback && try_without_keys(auth);
}

static void authentication_clear(struct authentication *auth)
{
    array_each(file, &auth->files)
        key_file_clear(&file->key);
    free(auth->files.items);
    strings_clear(&auth->paths);
    strings_clear(&auth->notes);
}

/* A connection that is given up costs time, and sshd may hold it against the address. */
int login_prepare_keys(struct ssh_login *login, struct error *err)
{
    struct authentication auth = { .login = login, .config = login->config, .is_dry = true };
    login->cannot_serve = login->has_fallback && !try_all(&auth);
    if (login->cannot_serve) {
        error_format(err, 0, "libssh2 has no key to offer");
        array_each(note, &auth.notes)
            error_append(err, "%s", *note);
    }
    authentication_clear(&auth);
    return login->cannot_serve ? -1 : 0;
}

int login_authenticate(struct ssh_login *login, struct error *err)
{
    struct authentication auth = { .login = login, .config = login->config };
    login->cannot_serve = true;
    bool done = try_all(&auth);
    if (done || (!login->has_fallback && !auth.has_foreign_keys))
        login->cannot_serve = false;
    if (!done) {
        error_format(err, 0, "cannot log in as %s: permission denied", login->config->user);
        array_each(note, &auth.notes)
            error_append(err, "%s", *note);
        if (login->ending)
            error_append(err, "%s", login->ending);
        error_append(err,
                     "name a key that the host accepts with --ssh-key, or add one to ssh-agent");
    }
    authentication_clear(&auth);
    return done ? 0 : -1;
}
