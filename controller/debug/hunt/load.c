#include "controller/debug/hunt/load.h"

static void describe(void *context, struct plan_request *ret, struct arena *arena)
{
    (void)arena;
    const struct load *load = context;
    *ret =
        (struct plan_request){ .name = "--load", .words = load->words, .timeout_ms = UINT32_MAX };
}

static void on_running(void *context, const struct site *site, const char *job,
                       struct task_streams *streams)
{
    (void)site, (void)job;
    struct load *load = context;
    load->logbook = results_new_logbook(load->results, "load");
    streams->written_folder = logbook_folder(load->logbook);
    load->on_change(load->context, NULL);
}

static void discard(struct load *load, struct attempt *attempt)
{
    attempt_discard(attempt);
    logbook_discard(load->logbook);
    load->logbook = NULL;
}

static bool on_fault(void *context, struct attempt *attempt, const struct outcome *outcome)
{
    (void)outcome;
    discard(context, attempt);
    return true;
}

static void on_done(void *context, struct attempt *attempt, const struct outcome *outcome,
                    const struct verdict *verdict)
{
    struct load *load = context;
    discard(load, attempt);
    auto_free char *failure =
        verdict->status == STATUS_PASS || outcome->kind == OUTCOME_CANCELLED
            ? NULL
            : xformat("failed: %s", outcome->reason ? outcome->reason : "it did not exit with 0");
    load->on_change(load->context, failure);
}

void load_start(struct load *load, struct dispatch *dispatch, const struct placement *placement)
{
    static const struct attempt_handlers handlers = { describe, NULL, on_running, on_fault,
                                                      on_done };
    static const struct test test = { .name = "load", .traits = &test_plain_traits };
    load->attempts.dispatch = dispatch;
    load->submission = (struct submission){ &load->attempts, &handlers, &test };
    attempts_submit(&load->submission, placement, UINT32_MAX);
}

void load_stop(struct load *load)
{
    if (load_is_started(load))
        task_cancel(load->submission.task);
}
