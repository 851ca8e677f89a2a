/* rrun why: finds out why a recorded job, or a test of a stored run, failed. */
#include "controller/cli/why.h"
#include "base/log.h"
#include "base/path.h"
#include "base/units.h"
#include "controller/cli/hosts.h"
#include "controller/cli/records.h"
#include "controller/debug/why/inquiry.h"
#include "controller/results/answer.h"
#include "controller/results/formats/explanations.h"
#include "controller/results/store/mask.h"

#include <stdlib.h>

struct why_command {
    const struct call *call; /* first; see why_find_runner() */
    struct run run;
    struct why_targets targets;
    struct addresses addresses;
    struct history *history;
    struct answer answer;
    bool any_unknown;
};

static void add_recorded_target(struct why_command *command, const struct recorded *job,
                                const char *test, enum status status)
{
    struct arena *arena = &command->targets.arena;
    /* A record's time is cut to the second. */
    struct why_target target = { arena_strdup(arena, test), arena_strdup(arena, job->job),
                                 arena_strdup(arena, job->host), .status = status,
                                 (double)job->record->ended_s + 1 };
    array_push(&command->targets.list, target);
}

static int read_job(struct why_command *command, struct error *err)
{
    const struct call *call = command->call;
    auto_recorded struct recorded job = { 0 };
    if (call_open_job(call, call->operands.items[0], &job, err) < 0)
        return err->code == ENOENT ? COMMAND_MISUSED : COMMAND_FAILED;
    const Rrun__Record *record = job.record;
    for (size_t i = 0; i < record->n_cases; i++) {
        enum status status = status_from_name(text_of(record->cases[i]->status));
        if (status_can_be_explained(status))
            add_recorded_target(command, &job, text_of(record->cases[i]->test), status);
    }
    if (!command->targets.list.count && ending_is_clean(ending_of(record->exit)))
        return misused(err,
                       "job %s exited with %d, so its record shows no failure\n"
                       "if its suite failed it by its output, run that again with --why",
                       job.job, ending_of(record->exit).code);
    auto_free char *name = recorded_name(record);
    if (!command->targets.list.count)
        add_recorded_target(command, &job, name, STATUS_LOST);
    return hosts_add(&command->addresses, call, job.address, err) < 0 ? COMMAND_MISUSED : 0;
}

static int read_run(struct why_command *command, const char *which, const char *test,
                    struct error *err)
{
    run_clear(&command->run);
    if (run_find(&command->run, command->call->state_dir, which, err) < 0)
        return COMMAND_MISUSED;
    return why_targets_read(&command->targets, &command->run, test, err) < 0 ? COMMAND_FAILED : 0;
}

static int search_runs(struct why_command *command, const char *test, struct error *err)
{
    auto_strings struct strings ids = { 0 };
    runs_list(command->call->state_dir, &ids);
    for (size_t i = 0; i < ids.count && !command->targets.list.count; i++)
        if (read_run(command, ids.items[i], test, err) < 0)
            say("%s", err->text);
    if (command->targets.list.count)
        return 0;
    return misused(
        err,
        "no stored run has a failure of '%s'\n'rrun runs' lists the runs; a job that ran "
        "from elsewhere is JOB@HOST",
        test);
}

static int find_failures(struct why_command *command, struct error *err)
{
    const struct call *call = command->call;
    const char *const *operands = strings_list(&call->operands);
    const char *which = call->options.results.run_name;
    auto_run struct run named = { 0 };
    if (call->operands.count == 2 || (*operands && !call_typed(call, "run") &&
                                      run_find(&named, call->state_dir, *operands, err) == 0))
        which = *operands++;
    if (*operands && !which)
        return search_runs(command, *operands, err);
    int result = read_run(command, which, *operands, err);
    if (result < 0 || command->targets.list.count)
        return result;
    if (*operands)
        error_format(err, 0, "run %s has no failure of '%s'\n'rrun show %s' lists its failures",
                     command->run.id, *operands, command->run.id);
    else
        error_format(err, 0, "no test of run %s ran and failed", command->run.id);
    return COMMAND_MISUSED;
}

/* A run from elsewhere, such as a CI artifact, could name a command as a host. */
static bool is_own_run(const struct why_command *command)
{
    auto_free char *state =
        command->call->state_dir ? realpath(command->call->state_dir, NULL) : NULL;
    return state && path_below(command->run.folder, state);
}

/* Gives the name that a host of the run has here, or NULL. */
static const char *reach_host(struct why_command *command, const char *host, struct error *err)
{
    const struct call *call = command->call;
    const char *address = event_text(command->targets.addresses, host);
    array_each(known, &command->addresses.list)
        if (string_is(known->name, host) || string_is(known->text, address))
            return known->name;
    bool has_section = config_find(&call->config, "host", host, NULL);
    if (!has_section && !(*address && is_own_run(command))) {
        error_format(err, 0,
                     *address ? "the failure was on %s\nname that runner with -H, as the run is "
                                "not one of this machine's"
                              : "%s kept no record of the failure\nrun the test again with --why",
                     host);
        return NULL;
    }
    return hosts_add(&command->addresses, call, has_section ? host : address, err) < 0
               ? NULL
               : command->addresses.list.items[command->addresses.list.count - 1].name;
}

static bool has_own_hosts(const struct call *call)
{
    return call->options.hosts.count || call->options.pool;
}

/* Unless the call has hosts, the run's others are those to compare with. */
static int reach_hosts(struct why_command *command, struct error *err)
{
    array_each(target, &command->targets.list) {
        const char *name = reach_host(command, target->host, err);
        if (!name)
            return COMMAND_MISUSED;
        target->host = arena_strdup(&command->targets.arena, name);
    }
    const char *host;
    json_t *address;
    if (!has_own_hosts(command->call) && is_own_run(command))
        json_object_foreach(command->targets.addresses, host, address)
            if (!reach_host(command, host, err))
                say("%s", err->text);
    return 0;
}

static int find_targets(struct why_command *command, struct error *err)
{
    const struct call *call = command->call;
    if (has_own_hosts(call) && hosts_of_call(call, &command->addresses, err) < 0)
        return COMMAND_MISUSED;
    if (call->operands.count == 1 && recorded_is_job(call->operands.items[0]))
        return read_job(command, err);
    int result = find_failures(command, err);
    return result < 0 ? result : reach_hosts(command, err);
}

static void recall(void *context, const char *test, json_t *passes, json_t *failures)
{
    struct error err;
    if (history_past(((struct why_command *)context)->history, test, passes, failures, &err) < 0)
        say("%s", err.text);
}

static void on_explained(void *context, json_t *event)
{
    struct why_command *command = context;
    command->any_unknown |= string_is(event_text(event, "finding"), why_finding_name(WHY_UNKNOWN));
    /* A checker's complaint quotes the test's output. */
    auto_strings struct strings secrets = { 0 };
    mask_add_secrets(&secrets, &command->call->options.secrets);
    mask_event(&secrets, event);
    explanation_add_text(event, 0, &command->answer.text);
    answer_add_event(&command->answer, event);
    json_decref(event);
}

static int look_into(struct why_command *command, struct error *err)
{
    const struct call *call = command->call;
    struct why_settings settings = { .sources = { .cache_dir = call->cache_dir,
                                                  .find_runner = why_find_runner,
                                                  .recall = recall,
                                                  .context = command },
                                     .limit_ms = call->options.why_limit_ms,
                                     .on_explained = on_explained };
    struct rerun_setup *reruns = &settings.sources.reruns;
    if (call_replay_settings(call, &reruns->replay, &settings.pool, err) < 0 ||
        !(reruns->planner = planner_new(&reruns->replay.plan, err)))
        return COMMAND_MISUSED;
    if (answer_open(&command->answer, &call->options.results, err) < 0) {
        planner_free(reruns->planner);
        return COMMAND_MISUSED;
    }
    if (!call->options.quiet)
        say("looking into %s%s%s", units_show_count(command->targets.list.count, "failure").text,
            command->run.id ? " of run " : "", command->run.id ? command->run.id : "");
    command->history = history_new(call->options.results.history, call->state_dir);
    size_t left = why_run(&settings, &command->addresses, &command->targets);
    if (left)
        say("no time was left to look into %zu more", left);
    history_free(command->history);
    planner_free(reruns->planner);
    return answer_close(&command->answer, command->any_unknown || left, err);
}

static int check_usage(const struct call *call, struct error *err)
{
    if (call->operands.count > 2 ||
        (call->operands.count == 2 && recorded_is_job(call->operands.items[0])))
        return error_set(err, 0,
                         "name one job as JOB@HOST, or a run and one of its tests\na name with "
                         "blanks needs quotes");
    if (call_typed(call, "exclusive"))
        return error_set(
            err, 0,
            "--exclusive does not apply: rrun why tries the test both alone and in company");
    return call_check_replay(call, err);
}

static int run(const struct call *call, struct error *err)
{
    if (check_usage(call, err) < 0)
        return COMMAND_MISUSED;
    struct why_command command = { call };
    int result = find_targets(&command, err);
    if (result == 0)
        result = look_into(&command, err);
    addresses_clear(&command.addresses);
    why_targets_clear(&command.targets);
    run_clear(&command.run);
    return result;
}

const struct command command_why = {
    .name = "why",
    .usage = "[OPTIONS] JOB@HOST\n[OPTIONS] [RUN] [TEST]",
    .summary = "Find out why a test failed",
    .details =
        "It runs the test again alone, beside its neighbours, after the cases before it, on other\n"
        "devices and as it last passed. With no TEST, it looks into all failures of the run.\n"
        "Exits with 0 if each has a finding, and with 1 if one is still unknown.",
    .topic = TOPIC_DEBUG,
    .groups = FOR_HOSTS | FOR_JOBS | FOR_WHY | FOR_JSON | FOR_PAST_RUN | FOR_HISTORY,
    .run = run,
};
