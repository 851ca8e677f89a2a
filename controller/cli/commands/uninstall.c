/* rrun uninstall: undoes rrun install. */
#include "base/log.h"
#include "controller/cli/host_section.h"
#include "controller/cli/hosts.h"
#include "controller/cli/targets.h"
#include "controller/lab/survey.h"
#include "controller/links/install/scripts.h"

#include <stdio.h>

struct uninstall_options {
    char *name;
    bool system;
};

#define OWN(field) offsetof(struct uninstall_options, field)
static const struct setting settings[] = {
    { "name", 0, SETTING_TEXT, OWN(name), "NAME", "What the config calls it, if rrun cannot tell" },
    { "system", 0, SETTING_SWITCH, OWN(system), NULL, "The system service; needs root or sudo" },
    { 0 },
};

/* Without its section, the name would be taken for an SSH login. */
static void warn_of_mentions(const struct config *config, const char *name)
{
    array_each(section, &config->sections)
        if (string_is(section->kind, "pool") && strings_contain(&section->items, name))
            say("%s:%u: the pool %s still names %s", section->file->path, section->line,
                section->name, name);
    array_each(entry, &config->defaults)
        if (string_is(entry->setting->name, "host") && string_is(entry->value, name))
            say("%s:%u: %s is still a default host", entry->file->path, entry->line, name);
}

static bool still_answers(const struct call *call, const char *host)
{
    auto_survey struct survey survey = { .request = RRUN__LAB_REQUEST__INIT };
    survey.request.action = RRUN__LAB_REQUEST__ACTION__STATUS;
    struct error ignored;
    return hosts_add(&survey.addresses, call, host, &ignored) == 0 &&
           survey_run(&survey, &ignored) == 0 && survey.answers.items->reply;
}

/* Each login on a host may have a daemon of its own, and the section may be that of another. */
static bool is_another_daemons(const struct call *call, const struct install_target *target)
{
    return (target->installer && !call_typed(call, "name")) || still_answers(call, target->name);
}

static int conclude(const struct call *call, const struct install_target *target,
                    struct remote_script *script, struct error *err)
{
    if (script->has_failed) {
        *err = script->err;
        return error_context(err, "cannot uninstall from %s", target->login->name);
    }
    array_each(line, &script->lines)
        say("%s: %s", target->name, *line);
    if (!script->lines.count)
        printf("Nothing is installed for %s\n", target->login->name);
    if (!target->url)
        return 0;
    const char *path = target->section->file->path;
    bool is_remembered = string_is(target->installer, target->login->name);
    if (!is_remembered && !script->lines.count)
        return error_set(err, 0,
                         "%s stays in %s, since another login may have installed it\n"
                         "name that login, with --name %s, or take the section out yourself",
                         target->name, path, target->name);
    if (!is_remembered && is_another_daemons(call, target)) {
        printf("%s stays in %s, since %s installed that runner\n", target->name, path,
               target->installer ? target->installer : "another login");
        return 0;
    }
    if (host_section_remove(path, target->name, err) < 0)
        return -1;
    target_forget(call, target);
    printf("%s is no runner any more, and is out of %s\n", target->name, path);
    warn_of_mentions(&call->config, target->name);
    return 0;
}

static int run(const struct call *call, struct error *err)
{
    const struct uninstall_options *own = call->own;
    auto_targets struct install_targets targets = { 0 };
    auto_remote_scripts struct remote_scripts scripts = { 0 };
    if (targets_find(call, own->name, own->system, &targets, err) < 0)
        return COMMAND_MISUSED;
    array_each(target, &targets.list)
        script_uninstall(remote_scripts_add(&scripts, target->login, target->as_system));
    remote_scripts_run(&scripts);
    int status = 0;
    for (size_t i = 0; i < targets.list.count; i++) {
        if (conclude(call, &targets.list.items[i], &scripts.list.items[i], err) < 0) {
            say("%s", err->text);
            status = EXIT_OWN_FAILURE;
        }
    }
    return status;
}

const struct command command_uninstall = {
    .name = "uninstall",
    .usage = "[OPTIONS] [USER@]HOST...",
    .summary = "Remove runners that 'rrun install' made",
    .details =
        "It lets running tests finish, and removes the daemon with its identity, its cache,\n"
        "its job records and usage ledger, and its [host] section. An agent.conf that was\n"
        "edited stays.",
    .topic = TOPIC_SETUP,
    .groups = FOR_HOSTS,
    .settings = settings,
    .settings_size = sizeof(struct uninstall_options),
    .run = run,
};
