/* rrun install: turns SSH logins into TLS runners in the config. */
#include "base/digest.h"
#include "base/files.h"
#include "base/log.h"
#include "base/path.h"
#include "controller/cli/host_section.h"
#include "controller/cli/targets.h"
#include "controller/lab/survey.h"
#include "controller/links/install/scripts.h"
#include "controller/pki/authority.h"
#include "proto/identity.h"
#include "proto/levels.h"
#include "proto/message.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    IDENTITY_MAX_BYTES = 1024 * 1024
};

struct install_options {
    char *pki, *name, *address;
    int64_t port;
    int sandbox;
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
    { "sandbox", 0, SETTING_CHOICE, OWN(sandbox), LEVEL_CHOICES,
      "The host's level, in your config and allowed by the daemon" },
    { 0 },
};

struct runner_plan {
    const struct install_target *target;
    const char *host, *url, *config_path;
    int port;
    bool is_in_config;
    const struct host_answer *greeting; /* NULL unless the agent was installed */
};

struct installation {
    const struct call *call;
    const struct install_options *own;
    struct arena arena;
    const char *pki;
    const char *level; /* NULL unless it was typed */
    struct login user; /* the call's, with the identity that it lacks once that is known */
    ARRAY(struct runner_plan) runners;
};

static char *keep(struct installation *plan, char *text)
{
    auto_free char *owned = text;
    return owned ? arena_strdup(&plan->arena, owned) : NULL;
}

/* A runner that is in the config already stays where it is, unless the options say otherwise. */
static int choose_address(struct installation *plan, struct runner_plan *runner, struct error *err)
{
    const struct install_options *own = plan->own;
    const char *earlier = runner->target->url;
    struct endpoint endpoint = { .port = -1 };
    if (earlier && endpoint_parse(earlier + strlen("tls://"), &endpoint, err) < 0)
        return -1;
    struct ssh_settings ssh = address_ssh_settings(runner->target->login);
    runner->host = own->address
                       ? own->address
                       : keep(plan, earlier ? xstrdup(endpoint.host) : ssh_host_name(&ssh, err));
    if (!runner->host)
        return -1;
    int earlier_port = endpoint.port < 0 ? PROTOCOL_PORT : endpoint.port;
    runner->port = own->port ? (int)own->port : earlier_port;
    runner->url =
        arena_format(&plan->arena, strchr(runner->host, ':') ? "tls://[%s]:%d" : "tls://%s:%d",
                     runner->host, runner->port);
    runner->is_in_config = string_is(endpoint.host, runner->host) && runner->port == earlier_port;
    if (endpoint_parse(runner->url + strlen("tls://"), &endpoint, err) < 0)
        return error_context(err, "--address");
    return 0;
}

static int plan_runner(struct installation *plan, const struct install_target *target,
                       struct error *err)
{
    const struct config_section *section = target->section;
    struct runner_plan runner = { target };
    if (!*target->name || strpbrk(target->name, " \t\r\n[],") || string_is(target->name, "local"))
        return error_set(err, 0,
                         "'%s' cannot name a host in the config\nchoose another with --name",
                         target->name);
    if (choose_address(plan, &runner, err) < 0)
        return -1;
    if (section && !runner.is_in_config)
        return error_set(err, 0,
                         "%s:%u: the host %s is there already, and is not %s\nchange its address "
                         "there, or choose another name with --name",
                         section->file->path, section->line, target->name, runner.url);
    array_each(other, &plan->runners)
        if (string_is(other->url, runner.url))
            return error_set(err, 0, "%s and %s would both be %s\nleave one of them out",
                             other->target->name, target->name, runner.url);
    const char *named = plan->call->options.config;
    runner.config_path = section ? section->file->path
                         : named ? named
                                 : keep(plan, config_user_path());
    if (!runner.config_path)
        return error_set(err, 0, "there is no home folder\nname a config file with --config");
    array_push(&plan->runners, runner);
    return 0;
}

static int plan_runners(struct installation *plan, const struct install_targets *targets,
                        struct error *err)
{
    if (targets->list.count > 1 && plan->own->address)
        return error_set(err, 0,
                         "--address is for one host\n"
                         "give each a [host NAME] section with its tls:// address");
    array_each(target, &targets->list)
        if (plan_runner(plan, target, err) < 0)
            return -1;
    return 0;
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
    auto_identity struct identity user = { 0 }, authority = { 0 };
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
                                       true, USUAL_VALIDITY_MS };
    if (authority_issue(plan->pki, &order, *identity, err) < 0)
        return -1;
    printf("Made your identity, %s\n", *identity);
    return 0;
}

/* An upgrade that forgot --pki would give the runner to another CA, and lock its users out. */
static int check_same_lab(struct installation *plan, struct error *err)
{
    array_each(runner, &plan->runners) {
        const struct config_section *section = runner->target->section;
        const char *identity = section ? section->login.identity : NULL;
        if (!plan->own->pki && !plan->user.identity && identity && access(identity, F_OK) == 0 &&
            check_issuer(plan, identity, err) < 0)
            return error_context(err, "%s", section->name);
    }
    return 0;
}

static int write_script(struct installation *plan, const struct runner_plan *runner,
                        struct remote_scripts *scripts, struct error *err)
{
    auto_strings struct strings hosts = { 0 };
    auto_buffer struct buffer identity = { 0 };
    strings_add(&hosts, runner->host);
    auto_free char *path = xformat("%s/runner-%s.pem", plan->call->state_dir, random_hex(8).text);
    struct certificate_order order = { .hosts = &hosts, .valid_ms = USUAL_VALIDITY_MS };
    int result = authority_issue(plan->pki, &order, path, err);
    if (result == 0)
        result = file_load(path, IDENTITY_MAX_BYTES, &identity, err);
    (void)unlink(path);
    struct daemon_setup setup = { strchr(runner->host, ':') != NULL, runner->port,
                                  buffer_text(&identity), plan->own->sandbox ? plan->level : NULL };
    script_install(remote_scripts_add(scripts, runner->target->login, runner->target->as_system),
                   &setup);
    return result;
}

/* It also brings the revocation list, for each runner to keep: an older agent does not read the one
 * in its identity, and the next identity may come from an older copy of the CA. */
static int greet_runners(struct installation *plan, const struct remote_scripts *scripts,
                         struct survey *survey, struct error *err)
{
    auto_buffer struct buffer revoked = { 0 };
    if (authority_read_revoked(plan->pki, &revoked, err) < 0)
        return -1;
    survey->request.action =
        revoked.size ? RRUN__LAB_REQUEST__ACTION__REVOKE : RRUN__LAB_REQUEST__ACTION__STATUS;
    survey->request.revoked = bytes_copy(&plan->arena, revoked.data);
    for (size_t i = 0; i < plan->runners.count; i++) {
        const struct runner_plan *runner = &plan->runners.items[i];
        if (!scripts->list.items[i].has_failed &&
            !addresses_add(&survey->addresses, runner->url, runner->url, &plan->user,
                           &runner->target->login->settings, err))
            return -1;
    }
    if (survey->addresses.list.count && survey_run(survey, err) < 0)
        return -1;
    array_each(runner, &plan->runners)
        array_each(answer, &survey->answers)
            if (string_is(answer->name, runner->url))
                runner->greeting = answer;
    return 0;
}

static int add_to_config(struct installation *plan, const struct runner_plan *runner,
                         struct error *err)
{
    const char *name = runner->target->name, *level = plan->level;
    if (runner->is_in_config)
        return level ? host_section_set(runner->config_path, name, "sandbox", level, err) : 0;
    auto_buffer struct buffer keys = { 0 };
    buffer_format(&keys, "address = %s\nidentity = %s\n", runner->url, plan->user.identity);
    if (level)
        buffer_format(&keys, "sandbox = %s\n", level);
    return host_section_add(runner->config_path, name, keys.data, err);
}

static void suggest_first_call(const struct installation *plan, const struct runner_plan *runner)
{
    const char *name = runner->target->name;
    const struct config_section *section = runner->target->section;
    bool has_level = plan->level ? plan->own->sandbox > 0 : section && section->sandbox > 0;
    if (!runner->greeting->hello->isolation_fault.len || has_level)
        printf("Try: rrun -H %s true\n", name);
    else
        printf("It has no full sandbox, and 'rrun doctor -H %s' says why. To make landlock its\n"
               "level: rrun install --sandbox landlock %s\n"
               "Try: rrun -H %s --sandbox landlock true\n",
               name, name, name);
}

static int conclude(struct installation *plan, const struct runner_plan *runner,
                    const struct remote_script *script, struct error *err)
{
    const struct install_target *target = runner->target;
    const struct host_answer *answer = runner->greeting;
    if (!answer) {
        *err = script->err;
        return error_context(err, "cannot install on %s", target->login->name);
    }
    array_each(line, &script->lines)
        say("%s: %s", target->name, *line);
    if (answer->fault)
        return error_set(err, 0,
                         "the agent is installed, but %s does not answer: %s\n"
                         "check the host's firewall, or install again with --address or --port",
                         runner->url, answer->fault);
    if (answer->reply->refusal.len)
        return error_set(err, 0,
                         "the agent is installed, but %s did not keep the revocation list: %s",
                         runner->url, text_of(answer->reply->refusal));
    if (target_remember(plan->call, target, runner->url, err) < 0 ||
        add_to_config(plan, runner, err) < 0)
        return error_context(err, "%s is up", target->name);
    printf("%s is a runner at %s, and is in %s\n", target->name, runner->url, runner->config_path);
    suggest_first_call(plan, runner);
    return 0;
}

static int install(struct installation *plan, struct error *err)
{
    auto_remote_scripts struct remote_scripts scripts = { 0 };
    auto_survey struct survey survey = { .request = RRUN__LAB_REQUEST__INIT };
    (void)folder_make_durably(plan->call->state_dir, 0700);
    if (prepare_authority(plan, err) < 0 || check_same_lab(plan, err) < 0 ||
        prepare_user(plan, err) < 0)
        return COMMAND_FAILED;
    array_each(runner, &plan->runners)
        if (write_script(plan, runner, &scripts, err) < 0)
            return COMMAND_FAILED;
    remote_scripts_run(&scripts);
    if (greet_runners(plan, &scripts, &survey, err) < 0)
        return COMMAND_FAILED;
    auto_strings struct strings failed = { 0 };
    for (size_t i = 0; i < plan->runners.count; i++) {
        if (conclude(plan, &plan->runners.items[i], &scripts.list.items[i], err) < 0) {
            say("%s", err->text);
            strings_add(&failed, plan->runners.items[i].target->login->name);
        }
        (void)fflush(stdout);
    }
    auto_free char *names = strings_join(&failed, " ");
    if (failed.count && plan->runners.count > 1)
        say("%zu of %zu hosts failed: %s", failed.count, plan->runners.count, names);
    return failed.count ? EXIT_OWN_FAILURE : 0;
}

static int run(const struct call *call, struct error *err)
{
    const struct install_options *own = call->own;
    auto_targets struct install_targets targets = { 0 };
    struct installation plan = { .call = call,
                                 .own = own,
                                 .level = call_typed(call, "sandbox")
                                              ? level_name(level_at(own->sandbox))
                                              : NULL,
                                 .user = call->options.login };
    int status = targets_find(call, own->name, own->system, &targets, err) < 0 ||
                         plan_runners(&plan, &targets, err) < 0
                     ? COMMAND_MISUSED
                     : install(&plan, err);
    free(plan.runners.items);
    arena_clear(&plan.arena);
    return status;
}

const struct command command_install = {
    .name = "install",
    .usage = "[OPTIONS] [USER@]HOST...",
    .summary = "Turn SSH logins into TLS runners",
    .details =
        "It sends the agent and a new identity, starts the agent as a daemon, checks that it\n"
        "answers, and adds a [host] section to your config. Run it again to upgrade the\n"
        "agent and renew its identity. A host that fails does not stop the others.",
    .topic = TOPIC_SETUP,
    .groups = FOR_HOSTS,
    .settings = settings,
    .settings_size = sizeof(struct install_options),
    .run = run,
};
