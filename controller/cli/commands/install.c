/* rrun install: turns an SSH login into a TLS runner in the config. */
#include "base/digest.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/log.h"
#include "base/path.h"
#include "controller/cli/hosts.h"
#include "controller/lab/survey.h"
#include "controller/links/install/remote.h"
#include "controller/pki/authority.h"
#include "proto/identity.h"
#include "proto/message.h"

#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define VALIDITY_MS (2ULL * 365 * 24 * 3600 * 1000)

enum {
    IDENTITY_MAX_BYTES = 1024 * 1024
};

struct install_options {
    char *pki, *name, *address;
    int64_t port;
    bool system;
};

#define OWN(field) offsetof(struct install_options, field)
static const struct setting settings[] = {
    { "pki", 0, SETTING_TEXT, OWN(pki), "DIR",
      "The lab's CA; default: one of your own, made on first use" },
    { "name", 0, SETTING_TEXT, OWN(name), "NAME",
      "What the config calls it; default: its host name" },
    { "address", 0, SETTING_TEXT, OWN(address), "NAME_OR_IP",
      "Where controllers reach it; default: where SSH does" },
    { "port", 0, SETTING_NUMBER, OWN(port), "N", "Default: 7411", 0, 1, UINT16_MAX },
    { "system", 0, SETTING_SWITCH, OWN(system), NULL,
      "As a system service with its own user; needs root or sudo" },
    { 0 },
};

struct installation {
    const struct call *call;
    const struct install_options *own;
    struct addresses logins;
    const struct address *login;
    struct arena arena;
    const char *name, *host, *url, *pki, *config_path;
    struct login user; /* the call's, with the identity that it lacks once that is known */
    int port;
    bool is_in_config;
};

static char *keep(struct installation *plan, char *text)
{
    auto_free char *owned = text;
    return owned ? arena_strdup(&plan->arena, owned) : NULL;
}

static int find_login(struct installation *plan, struct error *err)
{
    /* After a first install, the host's name stands for the runner. */
    const char *operand = plan->call->operands.items[0];
    const struct config_section *section = config_find(&plan->call->config, "host", operand, NULL);
    if (section && section->address && string_after(section->address, "tls://"))
        plan->login = hosts_add_literal(&plan->logins, plan->call, operand, err);
    else if (string_after(operand, "tls://") || string_after(operand, "slurm:"))
        return error_set(err, 0, "%s is not an SSH login", operand);
    else if (hosts_add(&plan->logins, plan->call, operand, err) == 0)
        plan->login = plan->logins.list.items;
    if (plan->login && plan->login->kind != ADDRESS_SSH)
        return error_set(err, 0, "%s is not an SSH login", operand);
    return plan->login ? 0 : -1;
}

/* A runner that is in the config already stays where it is, unless the options say otherwise. */
static int choose_address(struct installation *plan, const char *earlier, struct error *err)
{
    const struct install_options *own = plan->own;
    struct endpoint endpoint = { .port = -1 };
    if (earlier && endpoint_parse(earlier, &endpoint, err) < 0)
        return -1;
    struct ssh_settings ssh = address_ssh_settings(plan->login);
    plan->host = own->address
                     ? own->address
                     : keep(plan, earlier ? xstrdup(endpoint.host) : ssh_host_name(&ssh, err));
    if (!plan->host)
        return -1;
    plan->port = own->port ? (int)own->port : endpoint.port < 0 ? PROTOCOL_PORT : endpoint.port;
    plan->url =
        arena_format(&plan->arena, strchr(plan->host, ':') ? "tls://[%s]:%d" : "tls://%s:%d",
                     plan->host, plan->port);
    plan->is_in_config = string_is(endpoint.host, plan->host) &&
                         plan->port == (endpoint.port < 0 ? PROTOCOL_PORT : endpoint.port);
    if (endpoint_parse(plan->url + strlen("tls://"), &endpoint, err) < 0)
        return error_context(err, "--address");
    return 0;
}

static int choose_names(struct installation *plan, struct error *err)
{
    const struct call *call = plan->call;
    plan->name = plan->own->name ? plan->own->name : plan->login->endpoint.host;
    if (!*plan->name || strpbrk(plan->name, " \t\r\n[],") || string_is(plan->name, "local"))
        return error_set(err, 0,
                         "'%s' cannot name a host in the config\nchoose another with --name",
                         plan->name);
    const struct config_section *section = config_find(&call->config, "host", plan->name, NULL);
    if (choose_address(
            plan, section && section->address ? string_after(section->address, "tls://") : NULL,
            err) < 0)
        return -1;
    if (section && !plan->is_in_config)
        return error_set(err, 0,
                         "%s:%u: the host %s is there already, and is not %s\nchange its address "
                         "there, or choose another name "
                         "with --name",
                         section->file->path, section->line, plan->name, plan->url);
    plan->config_path = section                ? section->file->path
                        : call->options.config ? call->options.config
                                               : keep(plan, config_user_path());
    return plan->config_path
               ? 0
               : error_set(err, 0, "there is no home folder\nname a config file with --config");
}

static int prepare_authority(struct installation *plan, struct error *err)
{
    plan->pki =
        plan->own->pki ? plan->own->pki : keep(plan, path_join(plan->call->state_dir, "pki"));
    if (plan->own->pki || access(plan->pki, F_OK) == 0)
        return 0;
    if (plan->call->options.login.identity)
        return error_set(err, 0, "the runner needs the CA that made %s\nname its folder with --pki",
                         plan->call->options.login.identity);
    if (authority_init(plan->pki, err) < 0)
        return -1;
    printf("Made a CA in %s\n", plan->pki);
    return 0;
}

static int check_issuer(struct installation *plan, const char *path, struct error *err)
{
    __attribute__((cleanup(identity_clear))) struct identity user = { 0 }, authority = { 0 };
    if (identity_load(keep(plan, path_join(plan->pki, "ca.pem")), &authority, err) < 0 ||
        identity_load(path, &user, err) < 0)
        return -1;
    if (X509_cmp(user.authority, authority.authority) == 0)
        return 0;
    return error_set(err, 0,
                     "%s is from another CA than %s\nname the right one with --pki, or another "
                     "identity with --identity",
                     path, plan->pki);
}

/* Whoever holds the CA is the lab's admin. */
static int prepare_user(struct installation *plan, struct error *err)
{
    char **identity = &plan->user.identity;
    if (*identity)
        return check_issuer(plan, *identity, err);
    *identity = keep(plan, path_join(plan->call->state_dir, "identity.pem"));
    if (access(*identity, F_OK) == 0)
        return check_issuer(plan, *identity, err);
    const struct passwd *account = getpwuid(getuid());
    struct certificate_order order = { &(struct strings){ 0 }, account ? account->pw_name : "admin",
                                       true, VALIDITY_MS };
    if (authority_issue(plan->pki, &order, *identity, err) < 0)
        return -1;
    printf("Made your identity, %s\n", *identity);
    return 0;
}

static int issue_runner(struct installation *plan, struct buffer *text, struct error *err)
{
    auto_strings struct strings hosts = { 0 };
    strings_add(&hosts, plan->host);
    auto_free char *path = xformat("%s/runner-%s.pem", plan->call->state_dir, random_hex(8).text);
    struct certificate_order order = { .hosts = &hosts, .valid_ms = VALIDITY_MS };
    int result = authority_issue(plan->pki, &order, path, err);
    if (result == 0)
        result = file_load(path, IDENTITY_MAX_BYTES, text, err);
    (void)unlink(path);
    return result;
}

static int add_to_config(struct installation *plan, struct error *err)
{
    auto_free char *section = xformat("\n[host %s]\naddress = %s\nidentity = %s\n", plan->name,
                                      plan->url, plan->user.identity);
    (void)folder_make_durably(keep(plan, path_parent(plan->config_path)), 0700);
    auto_close int fd = open(plan->config_path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
    char start[4];
    if (fd >= 0 && pread(fd, start, sizeof start, 0) == sizeof start &&
        memchr(start, 0, sizeof start))
        return error_set(err, 0, "%s is UTF-16, so add this to it yourself:%s", plan->config_path,
                         section);
    if (fd >= 0 && fd_write_all(fd, section, strlen(section)) == 0 && file_sync_fd(fd) == 0 &&
        file_sync_name(plan->config_path) == 0)
        return 0;
    error_format(err, errno, "cannot write to %s", plan->config_path);
    return error_hint(err, "the runner is up; add this to a config:%s", section);
}

/* It also brings the revocation list, for the runner to keep: an older agent does not read the one
 * in its identity, and the next identity may come from an older copy of the CA. */
static int greet_runner(struct installation *plan, struct error *err)
{
    auto_buffer struct buffer revoked = { 0 };
    auto_survey struct survey survey = { .request = RRUN__LAB_REQUEST__INIT };
    if (authority_read_revoked(plan->pki, &revoked, err) < 0)
        return -1;
    survey.request.action =
        revoked.size ? RRUN__LAB_REQUEST__ACTION__REVOKE : RRUN__LAB_REQUEST__ACTION__STATUS;
    survey.request.revoked = bytes_of(revoked.data);
    if (!addresses_add(&survey.addresses, plan->url, plan->url, &plan->user, &plan->login->settings,
                       err) ||
        survey_run(&survey, err) < 0)
        return -1;
    const struct host_answer *answer = survey.answers.items;
    if (answer->fault)
        return error_set(err, 0,
                         "the agent is installed, but %s does not answer: %s\n"
                         "check the host's firewall, or install again with --address or --port",
                         plan->url, answer->fault);
    if (answer->reply->refusal.len)
        return error_set(err, 0, "the agent is installed, but did not keep the revocation list: %s",
                         text_of(answer->reply->refusal));
    return 0;
}

static int install(struct installation *plan, struct error *err)
{
    const struct call *call = plan->call;
    auto_buffer struct buffer identity = { 0 };
    (void)folder_make_durably(call->state_dir, 0700);
    if (prepare_authority(plan, err) < 0 || prepare_user(plan, err) < 0 ||
        issue_runner(plan, &identity, err) < 0)
        return -1;
    auto_strings struct strings notes = { 0 };
    struct remote_setup setup = { plan->own->system, strchr(plan->host, ':') != NULL, plan->port,
                                  buffer_text(&identity) };
    if (remote_install(plan->login, &setup, &notes, err) < 0)
        return error_context(err, "cannot install on %s", plan->login->name);
    array_each(note, &notes)
        say("%s: %s", plan->name, *note);

    if (greet_runner(plan, err) < 0 || (!plan->is_in_config && add_to_config(plan, err) < 0))
        return -1;
    printf("%s is a runner at %s, and is in %s\nTry: rrun -H %s true\n", plan->name, plan->url,
           plan->config_path, plan->name);
    return 0;
}

static int run(const struct call *call, struct error *err)
{
    if (call->operands.count != 1) {
        error_format(err, 0, "install takes one SSH login, as in 'rrun install me@runner-7'");
        return COMMAND_MISUSED;
    }
    struct installation plan = { .call = call, .own = call->own, .user = call->options.login };
    int status = find_login(&plan, err) < 0 || choose_names(&plan, err) < 0 ? COMMAND_MISUSED
                 : install(&plan, err) < 0                                  ? COMMAND_FAILED
                                                                            : 0;
    addresses_clear(&plan.logins);
    arena_clear(&plan.arena);
    return status;
}

const struct command command_install = {
    .name = "install",
    .usage = "[OPTIONS] [USER@]HOST",
    .summary = "Turn an SSH login into a TLS runner",
    .details =
        "It sends the agent and a new identity, starts the agent as a daemon, checks that it\n"
        "answers, and adds a [host] section to your config. Run it again to upgrade the\n"
        "agent and renew its identity.",
    .topic = TOPIC_SETUP,
    .groups = FOR_HOSTS,
    .settings = settings,
    .settings_size = sizeof(struct install_options),
    .run = run,
};
