/* Whose doing an attempt's failure is, and so whether the test runs again. */
#include "base/clock.h"
#include "controller/suite/run/execution.h"
#include "controller/suite/run/past.h"

enum {
    FLAKY_RULE_RETRIES = 2
};

/* The last attempt is the test's own doing. */
static void count_attempt(struct trial_past *past)
{
    past->counted = past->last;
    past->failures++;
}

static void run_again_uncounted(struct trial *trial, const char *cause)
{
    struct trial_past *past = trial->past;
    auto_free char *reason = xformat("%s, not counted: %s", status_name(past->last.status), cause);
    logbook_revise(past->attempts.items[past->attempts.count - 1], STATUS_LOST, reason);
    execution_submit(trial);
}

void trial_blame_device(struct trial *trial)
{
    run_again_uncounted(trial, "the device fails everything");
}

void trial_blame_test(struct trial *trial)
{
    struct trial_past *past = trial->past;
    count_attempt(past);
    int64_t allowed = trial->suite->options->retries;
    if (trial_find_rule(trial, RULE_FLAKY))
        allowed = LARGER(allowed, FLAKY_RULE_RETRIES);
    if (past->retries++ < allowed)
        execution_submit(trial);
    else
        trial_settle(trial, past->last.status, NULL);
}

void trial_judge_neighbour(struct trial *trial, bool is_victim)
{
    struct trial_past *past = trial->past;
    struct health *health = &trial->suite->health;
    if (health_is_banned(health, past->last.site->host, past->last.site->device)) {
        trial_blame_device(trial);
    } else if (is_victim) {
        past->alone = true;
        run_again_uncounted(trial, "the device hung or broke down under it");
    } else if (!health_hold(health, trial, past->last.site, past->last.status)) {
        trial_blame_test(trial);
    }
}

static void on_failure(struct trial *trial, const struct logbook_end *end)
{
    struct suite *suite = trial->suite;
    struct trial_past *past = trial->past;
    const char *expected = trial_find_rule(trial, RULE_XFAIL);
    bool shared = !past->alone && past->last.site->device,
         timed_out = end->status == STATUS_TIMEOUT;
    if (shared)
        past->shared = (struct stay){ past->last.site, end->started_ms, clock_ms() };
    if (timed_out && (past->alone || (shared && expected)))
        hangs_prove(&suite->hangs, past->shared);

    if (health_is_banned(&suite->health, past->last.site->host, end->device)) {
        trial_blame_device(trial);
    } else if (shared && end->exit->disturbed) {
        trial_judge_neighbour(trial, true);
    } else if (expected) {
        trial_settle_as(trial, verdict_make(STATUS_XFAIL, "%s, as expected by %s",
                                            end->reason ? end->reason : "it failed", expected));
    } else if (shared && timed_out && end->exit->had_company) {
        past->alone = past->suspect = true;
        count_attempt(past);
        execution_submit(trial);
    } else if (!shared || !end->exit->had_company ||
               !hangs_hold_neighbour(&suite->hangs, trial, past->last.site)) {
        trial_judge_neighbour(trial, false);
    }
}

static char *name_site(const struct site *site)
{
    return xformat("%s%s%s", site->host, site->device ? "/" : "", site->device ? site->device : "");
}

static void settle_flaky(struct trial *trial)
{
    const struct trial_past *past = trial->past;
    auto_free char *where = name_site(past->counted.site);
    trial_settle_as(trial, verdict_make(STATUS_FLAKY, "it passed %safter a %s on %s",
                                        past->alone ? "alone " : "",
                                        status_name(past->counted.status), where));
}

void trial_judge_suspect(struct trial *trial, bool is_victim)
{
    const struct trial_past *past = trial->past;
    if (!is_victim) {
        settle_flaky(trial);
        return;
    }
    logbook_revise(past->attempts.items[past->counted.number - 1], STATUS_LOST,
                   "timeout, not counted: another test hung the device");
    trial_settle(trial, STATUS_PASS, NULL);
}

static void on_pass(struct trial *trial)
{
    const struct trial_past *past = trial->past;
    const char *expected = trial_find_rule(trial, RULE_XFAIL);
    bool steady = !expected && !past->failures && !trial_find_rule(trial, RULE_FLAKY);
    health_on_pass(&trial->suite->health, steady ? trial : NULL, past->last.site);
    if (expected) {
        auto_free char *where = name_site(past->last.site);
        trial_settle_as(
            trial, verdict_make(STATUS_XPASS,
                                "it passed on %s, but is expected to fail by %s\nit ran on: %s",
                                where, expected, past->last.site->kind));
    } else if (past->suspect && past->failures == 1) {
        hangs_hold_suspect(&trial->suite->hangs, trial, past->shared);
    } else if (past->failures) {
        settle_flaky(trial);
    } else {
        trial_settle(trial, STATUS_PASS, NULL);
    }
}

static struct trial_past *keep_sitting(struct trial *trial, struct logbook *attempt,
                                       const struct logbook_end *end, const struct site *site)
{
    struct trial_past *past = trial_keep(trial, attempt, end);
    past->last = (struct sitting){ site, end->status, past->attempts.count };
    return past;
}

void trial_testify(struct trial *trial, struct logbook *attempt, enum status status)
{
    if (attempt)
        logbook_discard(attempt);
    health_on_witness(&trial->suite->health, trial->examines, status);
    trial_drop(trial);
}

void trial_ran(struct trial *trial, struct logbook *attempt, const struct logbook_end *end,
               const struct site *site)
{
    bool failed = status_ran(end->status) && end->status != STATUS_PASS;
    if (trial->examines) {
        trial_testify(trial, attempt, failed && end->exit->disturbed ? STATUS_LOST : end->status);
        return;
    }
    keep_sitting(trial, attempt, end, site);
    if (failed)
        on_failure(trial, end);
    else if (end->status == STATUS_PASS)
        on_pass(trial);
    else if (!trial_settle_by_earlier_failure(trial))
        trial_settle(trial, end->status, NULL);
}

void trial_leave_batch(struct trial *trial, struct logbook *attempt, const struct logbook_end *end,
                       const struct site *site)
{
    struct trial_past *past = keep_sitting(trial, attempt, end, site);
    if (end->status != STATUS_LOST)
        count_attempt(past);
    execution_submit(trial);
}
