#include "controller/cli/subject.h"

#include "base/log.h"
#include "controller/cli/hosts.h"
#include "controller/cli/records.h"
#include "controller/cli/settings.h"
#include "controller/debug/records/spool.h"
#include "proto/layers.h"

#include <stdlib.h>

struct action {
    subject_action *act;
    void *context;
};

/* `only_host`, unless it is NULL, takes the place of -H and --pool. */
static int act_on(const struct call *call, struct subject *subject, struct action action,
                  const char *only_host, struct error *err)
{
    auto_free char *title = xformat("%s %s", call->command->name, subject->request.name);
    struct results_setup setup = call_results_setup(call);
    setup.title = title;
    if (subject->replays.count && !call_typed(call, "image"))
        setup.image = start_image_name(subject->replays.items[0].start);
    setup.console = CONSOLE_PROGRESS;
    setup.outside_rates = true;
    struct results *results = results_open(&setup, err);
    if (!results)
        return COMMAND_MISUSED;
    struct addresses addresses = { 0 };
    const char *const hosts[] = { only_host, NULL };
    if (hosts_of_names(call, only_host ? hosts : NULL, &addresses, err) < 0) {
        results_cancel(results);
        return COMMAND_MISUSED;
    }
    int status = action.act(action.context, subject, &addresses, results);
    return results_close(results) == EXIT_OWN_FAILURE ? EXIT_OWN_FAILURE : status;
}

static struct planner *new_planner(struct plan_settings plan, struct error *err)
{
    plan.in_suite = true;
    return planner_new(&plan, err);
}

static int check_pins(const struct subject *subject, struct error *err)
{
    struct plan_request request = subject->request;
    array_each(variation, &subject->matrix.variations) {
        request.vary = strings_list(variation);
        if (plan_check_pins(subject->planner, &request, err) < 0)
            return -1;
    }
    return 0;
}

static int run_program(const struct call *call, struct subject *subject, struct action action,
                       struct error *err)
{
    struct plan_settings plan;
    if (call_plan_settings(call, &plan, err) < 0 ||
        call_pool_settings(call, &subject->pool, err) < 0 ||
        !(subject->planner = new_planner(plan, err)))
        return COMMAND_MISUSED;
    const char *const *words = strings_list(&call->operands);
    subject->request = (struct plan_request){ .name = words[0], .words = words };
    int status =
        check_pins(subject, err) < 0 ? COMMAND_MISUSED : act_on(call, subject, action, NULL, err);
    planner_free(subject->planner);
    return status;
}

static bool names_only_its_runner(const struct call *call, const struct recorded *job)
{
    bool is_only = !call->options.pool;
    array_each(host, &call->options.hosts)
        is_only &= string_is(*host, job->address) || string_is(*host, job->host);
    return is_only;
}

static int run_job(const struct call *call, struct subject *subject, struct action action,
                   struct error *err)
{
    auto_recorded struct recorded job = { 0 };
    auto_spool struct spool spool = { 0 };
    const char *text = call->operands.items[0];
    if (call_open_job(call, text, &job, err) < 0 || recorded_check_files(&job, err) < 0)
        return COMMAND_FAILED;
    if (call->operands.count == 1 && replay_check_has_cases(&job, err) < 0)
        return COMMAND_MISUSED;
    /* With JOB@HOST and no host named, it runs where it ran. */
    const char *only_host = strchr(text, '@') && !call_names_hosts(call) ? job.address : NULL;
    if (!only_host && !names_only_its_runner(call, &job) &&
        spool_download(&spool, call->cache_dir, &job, err) < 0)
        return COMMAND_FAILED;
    if (job.record->n_devices > 1 && !call_typed(call, "each"))
        subject->each = EACH_HOST;

    struct replay_settings replay;
    if (call_replay_settings(call, &replay, &subject->pool, err) < 0 ||
        !(subject->planner = new_planner(replay.plan, err)))
        return COMMAND_MISUSED;
    auto_strings struct strings notes = { 0 };
    auto_free char *name = recorded_command(job.record);
    Rrun__Start *start = replay_start(&replay, subject->planner, &job, &notes, &job.arena);
    replay_note_withheld(&replay, &job, NULL, &notes);
    if (spool.path)
        replay_confine(&replay, start, &notes);
    if (call->operands.count > 1)
        replay_set_arguments(
            start, &(struct strings){ call->operands.items + 1, call->operands.count - 1 },
            &job.arena);
    start->in_suite = true;
    array_each(note, &notes)
        say("%s", *note);
    subject->placement = replay_placement(&replay, &job);
    if (spool.path)
        subject->placement.recorded_on = NULL;
    subject->request = (struct plan_request){ .name = name };
    subject_make_replays(subject, start, job.record->tree, spool.path, &job.arena);
    int status = act_on(call, subject, action, only_host, err);
    subject_release_replays(subject);
    planner_free(subject->planner);
    return status;
}

static int check_operands(const struct call *call, struct error *err)
{
    if (!call->operands.count)
        return error_set(err, 0, "name a program, or a recorded job, to run");
    if (!recorded_is_job(call->operands.items[0]))
        return 0;
    if (call->operands.count > 1 && !string_is(call->operands.items[1], "--"))
        return error_set(err, 0,
                         "a recorded job takes arguments only after --, and options go before it");
    return call_check_replay(call, err);
}

/* A config file's layers are not for a recorded job, which has its own. */
struct plan_settings call_subject_layers(const struct call *call)
{
    bool is_job = call->operands.count && recorded_is_job(call->operands.items[0]);
    const struct options *options = is_job ? &call->typed_lists : &call->options;
    return (struct plan_settings){ .images = options->images, .drivers = options->drivers };
}

int call_run_subject(const struct call *call, subject_action *act, void *context, struct error *err)
{
    const struct options *options = &call->options;
    if (check_operands(call, err) < 0)
        return COMMAND_MISUSED;
    struct subject subject = { .placement.gpus = -1,
                               .each = options->each != EACH_NONE ? (enum each)options->each
                                       : options->gpus > 1        ? EACH_HOST
                                                                  : EACH_DEVICE };
    struct action action = { act, context };
    bool is_job = recorded_is_job(call->operands.items[0]);
    struct plan_settings axes = call_subject_layers(call);
    int status = matrix_vary(&subject.matrix, &options->vary, &axes, err) < 0 ? COMMAND_MISUSED
                 : is_job ? run_job(call, &subject, action, err)
                          : run_program(call, &subject, action, err);
    matrix_clear(&subject.matrix);
    return status;
}
