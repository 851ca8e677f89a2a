#include "controller/suite/run/single.h"

#include "controller/attempt/cases.h"
#include "controller/suite/expect/apart.h"
#include "controller/suite/order.h"

static void describe(void *context, struct plan_request *ret, struct arena *arena)
{
    struct trial *trial = context;
    const struct trials *trials = trials_of(context);
    const struct test *test = trial->submission.test;
    request_describe(trials->settings.requests, test, trial->cell->vary, ret, arena);
    apart_describe(trials->settings.requests->expectations, test, trial->cell,
                   trials->attempts.dispatch, ret, arena);
    ret->earlier = trial->step ? trial->step->earlier : NULL;
    ret->is_unwatched = trial->is_unwatched;
    if (test->kind != TEST_CASE)
        return;
    trial->asked_for_report = strings_contain(&trials->quiet_sources, test->source_name);
    struct case_order order = { &test, 1,
                                trial->asked_for_report ? ORDER_WITH_REPORT : ORDER_MARKED,
                                request_timeout_ms(trials->settings.requests, test) };
    auto_strings struct strings words = { 0 };
    test->framework->name_cases(&order, &words);
    request_add_words(ret, &words, arena);
    request_set_cases(
        ret, test->framework,
        case_describe(test, order.timeout_ms, trials->settings.requests->planner, arena), arena);
}

static bool on_fault(void *context, struct attempt *attempt, const struct outcome *outcome)
{
    if (attempt) {
        trials_on_job_ended(context, false);
        trial_keep_lost_attempt(context, attempt, outcome);
    }
    return true;
}

static bool needs_report(const struct trial *trial, const struct attempt *attempt,
                         const struct outcome *outcome)
{
    const struct test *test = trial->submission.test;
    struct ending ending = ending_of(outcome->exit);
    return test->kind == TEST_CASE && test->framework->has_report && !trial->asked_for_report &&
           ending_is_exit(ending) &&
           (!ending.code || ending.code == test->framework->failure_code) &&
           findings_lack_case(attempt_findings(attempt));
}

static void ask_for_report(struct trial *trial, struct attempt *attempt,
                           const struct outcome *outcome)
{
    strings_add_new(&trials_of(&trial->submission)->quiet_sources,
                    trial->submission.test->source_name);
    trial->failed_unseen = !outcome_ended_as(outcome, ENDING_PASSED);
    struct outcome unseen = *outcome;
    unseen.reason =
        "exit code 1, with no word of which case failed; it runs again for its XML report";
    if (trial->failed_unseen)
        trial_keep_lost_attempt(trial, attempt, &unseen);
    else
        attempt_discard(attempt);
    single_submit(trial);
}

static void on_done(void *context, struct attempt *attempt, const struct outcome *outcome,
                    const struct verdict *verdict)
{
    static const struct verdict failed_before = {
        STATUS_FAIL, "exit code 1 in the attempt before, which no other case accounts for"
    };
    struct trial *trial = context;
    struct trials *trials = trials_of(context);
    if (attempt)
        trials_on_job_ended(context, outcome_ended_as(outcome, ENDING_TIMED_OUT));
    if (!attempt || outcome->kind != OUTCOME_RAN) {
        trial_did_not_run(trial, attempt, outcome);
    } else if (needs_report(trial, attempt, outcome)) {
        ask_for_report(trial, attempt, outcome);
    } else if (verdict->status == STATUS_PASS && trial_doubts_pass(trial, outcome)) {
        attempt_discard(attempt);
        single_submit(trial);
    } else {
        /* Asking again must not act as a retry. */
        bool hides_failure = trial->failed_unseen && !status_is_failure(verdict->status) &&
                             !attempt_findings(attempt)->other_failed;
        trial->failed_unseen = false;
        trial_ran(trial, attempt, outcome, hides_failure ? &failed_before : verdict);
    }
    trials->settings.on_progress(trials->settings.context);
}

/* The timeout is for one case. So it starts anew with each in a binary that runs others too, and
 * leaves out a framework's own start and end if those have a limit of their own. */
static ssize_t write_case_output(void *context, const void *data, size_t size)
{
    const struct submission *submission = context;
    const struct request_settings *requests = trials_of(context)->settings.requests;
    const struct findings *findings = attempt_findings(submission->attempt);
    unsigned turns = findings->turns;
    bool had_ended = findings->case_ended;
    attempt_write(submission->attempt, LOG_STDOUT, data, size);
    uint64_t case_ms = request_timeout_ms(requests, submission->test),
             setup_ms = request_setup_timeout_ms(requests, submission->test);
    if (setup_ms != case_ms && findings->case_ended && !had_ended)
        task_restart_clock(submission->task, setup_ms, "the limit outside cases");
    else if ((setup_ms != case_ms || findings->others_ran) && findings->turns > turns)
        task_restart_clock(submission->task, case_ms, "--timeout");
    return (ssize_t)size;
}

static void on_running(void *context, const struct site *site, const char *job,
                       struct task_streams *streams)
{
    (void)job;
    if (((const struct submission *)context)->test->kind == TEST_CASE)
        streams->output.write = write_case_output;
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
