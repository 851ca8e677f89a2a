/* The choice between libssh2 and the system's ssh, and the latter's command line. */
#include "controller/links/ssh/ssh.h"

#include "controller/links/child.h"
#include "controller/links/ssh/login.h"
#include "controller/links/ssh/prompt.h"
#include "controller/links/ssh/socket.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Whatever the config says, this is one command with clean streams, and nothing outlives it. */
static const char fixed_options[] =
    "-a -x -enone -oClearAllForwardings=yes -oControlMaster=no -oPermitLocalCommand=no "
    "-oRemoteCommand=none -oNoHostAuthenticationForLocalhost=no -oUpdateHostKeys=no "
    "-oLogLevel=ERROR";

static int become_openssh(const struct ssh_config *config, bool offers_socket, struct error *err)
{
    static const char *const policies[] = { [SSH_UNKNOWN_KEY_REFUSE] = "yes",
                                            [SSH_UNKNOWN_KEY_ASK] = "ask",
                                            [SSH_UNKNOWN_KEY_ACCEPT] = "accept-new" };
    const struct ssh_settings *settings = config->settings;
    if (!config->has_openssh)
        return error_set(err, 0, "the ssh program is not on PATH\ninstall OpenSSH's client");
    auto_strings struct strings argv = { 0 };
    ssh_config_start_command(settings, &argv);
    strings_split(&argv, fixed_options, " ");
    if (ssh_config_has(config, "sessiontype")) /* OpenSSH 8.7 */
        strings_split(&argv, "-oSessionType=default -oStdinNull=no -oForkAfterAuthentication=no",
                      " ");
    strings_format(&argv, "-oStrictHostKeyChecking=%s",
                   policies[ssh_config_on_unknown_key(config)]);
    if (!ssh_config_get(config, "connecttimeout"))
        strings_format(&argv, "-oConnectTimeout=%u",
                       (unsigned)((settings->connect_timeout_ms + 999) / 1000));
    if (offers_socket)
        socket_offer_to_openssh(config, &argv);
    strings_add(&argv, "--");
    strings_add(&argv, settings->host);
    auto_free char *command = child_receive_command();
    strings_add(&argv, command);
    prompt_set_askpass(&settings->asker);
    signal(SIGPIPE, SIG_DFL);
    execvp(argv.items[0], argv.items);
    return error_set(err, errno, "cannot run ssh");
}

static int use_libssh2(const struct ssh_config *config, struct error *err)
{
    const struct ssh_settings *settings = config->settings;
    struct ssh_login login = { .config = config,
                               .has_fallback =
                                   settings->client == SSH_CLIENT_AUTO && config->has_openssh,
                               .socket_fd = -1 };
    int status = -1;
    if (login_prepare(&login, err) == 0 && login_connect(&login, err) == 0 &&
        login_check_host_key(&login, err) == 0 && login_authenticate(&login, err) == 0) {
        if (settings->verbose)
            dprintf(STDERR_FILENO, "logged in with libssh2 %s\n", libssh2_version(0));
        auto_free char *command = child_receive_command();
        status = login_run(&login, command, err);
    }
    login_clear(&login);
    if (!login.cannot_serve)
        return status;
    if (!login.has_fallback)
        return error_hint(err, config->has_openssh
                                   ? "--ssh-client auto would turn to the system's ssh"
                                   : "install OpenSSH's client, and rrun will turn to that");
    if (settings->verbose)
        dprintf(STDERR_FILENO, "turning to the system's ssh: %s\n", err->text);
    return become_openssh(config, login.is_direct, err);
}

static int check_files(const struct ssh_settings *settings, struct error *err)
{
    if (settings->key && access(settings->key, R_OK) < 0)
        return error_set(err, errno, "cannot read --ssh-key %s", settings->key);
    if (settings->config && access(settings->config, R_OK) < 0)
        return error_set(err, errno, "cannot read --ssh-config %s", settings->config);
    return 0;
}

/* The texts come first, with "" for NULL, and then the numbers. */
void ssh_describe_child(const struct ssh_settings *settings, struct strings *arguments)
{
    const char *texts[] = { settings->user,        settings->host,   settings->key,
                            settings->known_hosts, settings->config, settings->asker.terminal };
    int64_t numbers[] = { settings->port, settings->client, settings->asker.pid,
                          (int64_t)settings->connect_timeout_ms, settings->verbose };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        strings_add(arguments, texts[i] ? texts[i] : "");
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        strings_format(arguments, "%jd", (intmax_t)numbers[i]);
}

static const char *take_text(char ***arguments)
{
    const char *text = **arguments ? *(*arguments)++ : "";
    return *text ? text : NULL;
}

static int64_t take_number(char ***arguments)
{
    const char *text = take_text(arguments);
    return text ? strtoll(text, NULL, 10) : 0;
}

static void take_settings(char **arguments, struct ssh_settings *ret)
{
    const char **texts[] = { &ret->user,        &ret->host,   &ret->key,
                             &ret->known_hosts, &ret->config, &ret->asker.terminal };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        *texts[i] = take_text(&arguments);
    ret->port = (int)take_number(&arguments);
    ret->client = (enum ssh_client)take_number(&arguments);
    ret->asker.pid = (pid_t)take_number(&arguments);
    ret->connect_timeout_ms = (uint64_t)take_number(&arguments);
    ret->verbose = take_number(&arguments);
}

int ssh_child_main(char **arguments)
{
    child_end_with((pid_t)take_number(&arguments), SIGTERM);
    struct ssh_settings settings;
    take_settings(arguments, &settings);
    struct ssh_config config = { 0 };
    struct error err;
    int status = -1;
    signal(SIGPIPE, SIG_IGN);
    if (check_files(&settings, &err) == 0 && ssh_config_load(&settings, &config, &err) == 0)
        status = settings.client == SSH_CLIENT_OPENSSH ? become_openssh(&config, false, &err)
                                                       : use_libssh2(&config, &err);
    if (status < 0)
        dprintf(STDERR_FILENO, "%s\n", err.text);
    ssh_config_clear(&config);
    _exit(status < 0 ? SSH_EXIT_FAILED : status);
}

bool ssh_helper_main(int argc, char **argv, int *ret_status)
{
    return socket_helper_main(argc, ret_status) || prompt_helper_main(argc, argv, ret_status);
}

char *ssh_host_name(const struct ssh_settings *settings, struct error *err)
{
    struct ssh_config config = { 0 };
    char *name = check_files(settings, err) < 0 || ssh_config_load(settings, &config, err) < 0
                     ? NULL
                     : xstrdup(config.host_name);
    ssh_config_clear(&config);
    return name;
}

void ssh_list_files(const struct ssh_settings *settings, struct strings *credentials,
                    struct strings *known_hosts)
{
    static const char *const keywords[] = { "CertificateFile", "RevokedHostKeys" };
    struct ssh_config config;
    struct error ignored; /* the login will tell */
    if (ssh_config_load(settings, &config, &ignored) == 0) {
        ssh_config_identity_files(&config, credentials);
        for (size_t i = 0, count = credentials->count; i < count; i++)
            strings_format(credentials, "%s-cert.pub", credentials->items[i]);
        for (size_t i = 0; i < COUNT_OF(keywords); i++)
            ssh_config_named_files(&config, keywords[i], credentials);
        ssh_config_own_files(&config, credentials);
        (void)ssh_config_known_hosts_files(&config, known_hosts, known_hosts);
    }
    ssh_config_clear(&config);
}
