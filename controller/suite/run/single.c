#include "controller/suite/run/single.h"

#include "controller/suite/order.h"

static void describe(void *context, struct plan_request *ret, struct arena *arena)
{
    struct trial *trial = context;
    const struct trials *trials = trials_of(context);
    const struct test *test = trial->submission.test;
    request_describe(trials->settings.requests, test, trial->cell->vary, ret, arena);
    ret->earlier = trial->step ? trial->step->earlier : NULL;
    if (test->kind != TEST_GTEST_CASE)
        return;
    auto_buffer struct buffer filter = { 0 };
    gtest_add_to_filter(&filter, test->gtest_case);
    trial->asked_for_xml = strings_contain(&trials->quiet_binaries, test->gtest_binary);
    const char *words[] = { test->argv[0], arena_strdup(arena, buffer_text(&filter)),
                            trial->asked_for_xml ? GTEST_XML_FLAG : NULL, NULL };
    ret->words = arena_copy(arena, words, sizeof words);
}

static bool on_fault(void *context, struct attempt *attempt, const struct outcome *outcome)
{
    if (attempt) {
        trials_on_job_ended(context, false);
        trial_keep_lost_attempt(context, attempt, outcome);
    }
    return true;
}

static bool needs_xml(const struct trial *trial, const struct attempt *attempt,
                      const struct outcome *outcome)
{
    return trial->submission.test->kind == TEST_GTEST_CASE && !trial->asked_for_xml &&
           outcome_ended_as(outcome, ENDING_PASSED) &&
           findings_lack_case(attempt_findings(attempt));
}

static void on_done(void *context, struct attempt *attempt, const struct outcome *outcome,
                    const struct verdict *verdict)
{
    struct trial *trial = context;
    struct trials *trials = trials_of(context);
    if (attempt)
        trials_on_job_ended(context, verdict->status == STATUS_TIMEOUT);
    if (!attempt || outcome->kind != OUTCOME_RAN) {
        trial_did_not_run(trial, attempt, outcome);
    } else if (needs_xml(trial, attempt, outcome)) {
        strings_add_new(&trials->quiet_binaries, trial->submission.test->gtest_binary);
        attempt_discard(attempt);
        single_submit(trial);
    } else {
        trial_ran(trial, attempt, outcome, verdict);
    }
    trials->settings.on_progress(trials->settings.context);
}

static void on_running(void *context, const struct site *site, const char *job,
                       struct task_streams *streams)
{
    (void)job, (void)streams;
    trials_on_job_began(context, site);
}

void single_submit(struct trial *trial)
{
    static const struct attempt_handlers handlers = { describe, NULL, on_running, on_fault,
                                                      on_done };
    struct submission *submission = &trial->submission;
    auto_arena struct arena arena = { 0 };
    struct placement placement = trial_placement(trial, &arena);
    submission->handlers = &handlers;
    attempts_submit(submission, &placement,
                    trial_is_urgent(trial) ? URGENT_MS
                                           : results_expected_ms(submission->attempts->results,
                                                                 submission->test->name));
}
