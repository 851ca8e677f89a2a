#include "controller/lab/fix.h"

#include "base/log.h"
#include "controller/lab/output.h"
#include "controller/links/install/scripts.h"
#include "controller/links/keeper/keeper.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define STRICT_SHELL "set -e; PATH=$PATH:/usr/sbin:/sbin\n"

/* The first word of each check that is not in order, or NULL if there is none. */
static char *list_failing(const Rrun__LabReply *reply)
{
    auto_strings struct strings checks = { 0 };
    for (size_t i = 0; reply && i < reply->n_findings; i++) {
        const char *check = text_of(reply->findings[i]->check);
        if (reply->findings[i]->level != RRUN__FINDING__LEVEL__OK)
            strings_format(&checks, "%.*s", (int)strcspn(check, " "), check);
    }
    return checks.count ? strings_join(&checks, " ") : NULL;
}

static void find_remedies(const struct survey *survey, struct remote_scripts *plans)
{
    array_each(answer, &survey->answers) {
        enum address_kind kind = answer->address->kind;
        bool has_shell = answer->reply && (kind == ADDRESS_LOCAL || kind == ADDRESS_SSH);
        auto_free char *failing = list_failing(answer->reply);
        if (failing && !has_shell)
            say("%s: --fix needs a login; name one with -H, or run it on that host", answer->name);
        script_find_remedies(remote_scripts_add(plans, has_shell ? answer->address : NULL, false),
                             failing ? failing : "");
    }
    remote_scripts_run(plans);
}

static bool has_commands(const struct remote_script *plan)
{
    array_each(line, &plan->lines)
        if (**line != '#')
            return true;
    return false;
}

/* Gives whether there is anything to run. */
static bool show(const struct remote_script *plan, const char *host)
{
    auto_free char *text = strings_join(&plan->lines, "\n  ");
    if (plan->has_failed)
        say("%s: cannot look for remedies: %s", host, plan->err.text);
    else if (plan->login && !has_commands(plan))
        say("%s: there is nothing for root to mend%s%s", host, *text ? "\n  " : "", text);
    else if (plan->login)
        say("%s: the remedies, for root's shell:\n  %s", host, text);
    return has_commands(plan);
}

/* Without a terminal, --fix is the consent. */
static bool is_agreed(void)
{
    char answer[16] = "";
    if (!isatty(STDIN_FILENO))
        return true;
    (void)fputs("Apply them? [y/N] ", stderr);
    return fgets(answer, sizeof answer, stdin) && (*answer == 'y' || *answer == 'Y');
}

static void report(const struct host_answer *answer, const struct remote_script *plan,
                   const struct remote_script *fix, struct answer *output)
{
    bool is_applied = fix->login && !fix->has_failed;
    if (fix->has_failed)
        say("%s: the remedies stopped short: %s\npaste them into a shell of root's there",
            answer->name, fix->err.text);
    if (is_applied && answer->reply->is_daemon)
        say("%s: restart its daemon, which still goes by what it found at its start", answer->name);
    auto_free char *text = strings_join(&plan->lines, "\n");
    if (has_commands(plan))
        output_event(output,
                     json_pack("{ss so so sb}", "event", "fix", "host", event_string(answer->name),
                               "script", event_string(text), "applied", is_applied));
}

/* A kept agent goes by what it found at its start, so later calls must not find it. */
static void unlist_keepers(const char *home)
{
    struct keeper_pids keepers = { 0 };
    keeper_find_all(home, true, &keepers);
    free(keepers.list.items);
}

bool fix_hosts(const struct survey *survey, bool only_shows, struct answer *output)
{
    auto_remote_scripts struct remote_scripts plans = { 0 }, fixes = { 0 };
    const struct host_answer *answers = survey->answers.items;
    bool has_work = false, has_worked = true;
    find_remedies(survey, &plans);
    for (size_t i = 0; i < plans.list.count; i++)
        has_work |= show(&plans.list.items[i], answers[i].name);
    bool applies = has_work && !only_shows && is_agreed();
    array_each(plan, &plans.list) {
        auto_free char *text = strings_join(&plan->lines, "\n");
        const struct address *login = applies && has_commands(plan) ? plan->login : NULL;
        buffer_format(&remote_scripts_add(&fixes, login, true)->text, STRICT_SHELL "%s\n", text);
    }
    remote_scripts_run(&fixes);
    for (size_t i = 0; i < plans.list.count; i++) {
        report(&answers[i], &plans.list.items[i], &fixes.list.items[i], output);
        has_worked &= !plans.list.items[i].has_failed && !fixes.list.items[i].has_failed;
    }
    if (applies)
        unlist_keepers(answers->address->settings.home);
    return has_worked;
}
