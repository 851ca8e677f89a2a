#include "controller/suite/run/trial.h"

#include "base/clock.h"
#include "base/path.h"
#include "controller/suite/blame/blame.h"
#include "controller/suite/blame/crowding.h"
#include "controller/suite/expect/rules.h"
#include "controller/suite/order.h"
#include "controller/suite/run/failures.h"

#include <stdlib.h>
#include <unistd.h>

struct trial_attempts {
    struct past past; /* first, so that an action leads back here */
    struct trial *trial;
    ARRAY(struct attempt *) list;
    char *last_reason;
    /* If set, the trial only shows whether this device works, and has no result. */
    const struct site *examines;
    struct open_failure open;
};

struct trials *trials_of(const struct submission *submission)
{
    return (struct trials *)submission->attempts;
}

struct trial *trial_new(struct trials *trials, const struct test *test, const struct cell *cell,
                        unsigned repeat)
{
    struct trial *trial = xalloc(sizeof *trial);
    *trial = (struct trial){ { &trials->attempts, .test = test }, cell, .repeat = repeat };
    return trial;
}

static bool can_testify(const struct trial *trial)
{
    const struct test *test = trial->submission.test;
    return !trial->step && test->kind != TEST_UNLISTED &&
           (!test->traits->has_gpus || test->traits->gpus == 1);
}

static struct trial_attempts *attempts_of(struct trial *trial)
{
    if (!trial->had) {
        trial->had = xalloc(sizeof *trial->had);
        trial->had->past =
            (struct past){ { trial->submission.test, trial->cell }, can_testify(trial) };
        trial->had->trial = trial;
    }
    return trial->had;
}

static const struct site *last_site(const struct trial *trial)
{
    return trial->had ? trial->had->past.last.time.site : NULL;
}

static char *find_rule(const struct trial *trial, enum rule_verb verb, const struct site *site)
{
    return rule_find(trials_of(&trial->submission)->settings.requests->expectations, verb,
                     trial->submission.test, trial->cell, site);
}

static void discard_attempts_after(struct trial *trial, size_t kept)
{
    while (trial->had && trial->had->list.count > kept)
        attempt_discard(trial->had->list.items[--trial->had->list.count]);
}

/* Gives false if a rule expects the failure, which is then no news. */
static bool show_unless_settled_soon(struct trial *trial, const struct site *site,
                                     struct attempt *failure)
{
    struct trials *trials = trials_of(&trial->submission);
    auto_free char *xfail = find_rule(trial, RULE_XFAIL, site);
    auto_free char *flaky = find_rule(trial, RULE_FLAKY, site);
    if (xfail || flaky)
        return false;
    struct result result = { trial->submission.test->name, STATUS_FAIL, .cell = trial->cell->name,
                             .vary = trial->cell->vary, .repeat = trial->repeat };
    unshown_add(&trials->unshown, &attempts_of(trial)->open, result, failure);
    return true;
}

bool trial_fails_in_batch(struct trial *trial, const struct site *site)
{
    const struct trial_settings *settings = &trials_of(&trial->submission)->settings;
    return show_unless_settled_soon(trial, site, NULL) &&
           settings->stops_at_next_failure(settings->context);
}

bool trial_doubts_pass(struct trial *trial, const struct outcome *outcome)
{
    const Rrun__Evidence *evidence = outcome->exit->evidence;
    if (trial->is_unwatched || !evidence || !evidence->skipped_breakpoint)
        return false;
    trial->is_unwatched = true;
    return true;
}

void trial_drop(struct trial *trial)
{
    discard_attempts_after(trial, 0);
    if (trial->had) {
        unshown_remove(&trials_of(&trial->submission)->unshown, &trial->had->open);
        free(trial->had->list.items);
        free(trial->had->last_reason);
    }
    free(trial->had);
    free(trial);
}

/* Frees the trial. With no `reason`, the last attempt's is shown. */
static void settle(struct trial *trial, enum status status, const char *reason, bool left)
{
    const struct trials *trials = trials_of(&trial->submission);
    struct trial_attempts *had = trial->had;
    if (trial->step && trial->step->folders && had && status_ran(status)) {
        const char *folder = attempt_folder(had->list.items[had->list.count - 1]);
        if (folder && access(folder, F_OK) == 0)
            order_add_folder(trial->step, folder);
    }
    auto_strings struct strings labels = { 0 };
    list_each(label, trial->submission.test->traits->labels)
        strings_add(&labels, *label);
    bool tolerated = status == STATUS_PASS && had &&
                     attempt_findings(had->list.items[had->list.count - 1])->is_lenient_xpass;
    struct result result = {
        .test = trial->submission.test->name,
        .status = tolerated ? STATUS_XPASS : status,
        .tolerated = tolerated,
        .reason = reason,
        .cell = trial->cell->name,
        .vary = trial->cell->vary,
        .repeat = trial->repeat,
        .labels = &labels,
        .left = left,
        .unexpected = status == STATUS_FLAKY && trials->settings.fail_on_flaky && had &&
                      !had->past.last.expected_flaky,
    };
    attempts_add_result(&trials->attempts, &result, had ? had->list.items : NULL,
                        had ? had->list.count : 0);
    if (had)
        had->list.count = 0;
    trials->settings.on_result(trials->settings.context, trial, &result,
                               had ? had->past.last.as_run : NULL);
    trial_drop(trial);
}

static void settle_as(struct trial *trial, struct verdict verdict)
{
    settle(trial, verdict.status, verdict.reason, false);
}

static void settle_as_blamed(struct trial *trial, enum status status)
{
    const struct past *past = &trial->had->past;
    discard_attempts_after(trial, past->last.number);
    if (status == STATUS_XPASS && past->last.status == STATUS_XPASS) {
        settle_as(trial, verdict_make(status, "%s\nit ran on: %s", trial->had->last_reason,
                                      last_site(trial)->kind));
        return;
    }
    if (status == STATUS_PASS && past->shortage) {
        auto_free char *reason =
            run_notices_add_shortage(&trials_of(&trial->submission)->notices, past);
        settle(trial, status, reason, false);
        return;
    }
    if (status == past->last.status ||
        (status != STATUS_XFAIL && status != STATUS_XPASS && status != STATUS_FLAKY)) {
        settle(trial, status, NULL, false);
        return;
    }
    const struct site *site = status == STATUS_FLAKY ? past->counted.as_run : past->last.as_run;
    const char *reason = trial->had->last_reason;
    auto_free char *rule = find_rule(trial, RULE_XFAIL, site);
    auto_free char *where =
        xformat("%s%s%s", site->host, site->device ? "/" : "", site->device ? site->device : "");
    if (status == STATUS_XFAIL)
        settle_as(trial, verdict_make(status, "%s, as expected by %s",
                                      *reason ? reason : "it failed", rule));
    else if (status == STATUS_XPASS)
        settle_as(trial,
                  verdict_make(status,
                               "it passed on %s, but is expected to fail by %s\nit ran on: %s",
                               where, rule, site->kind));
    else
        settle_as(trial,
                  verdict_make(status, "it passed %safter a %s on %s", past->alone ? "alone " : "",
                               status_name(past->counted.status), where));
}

static void act_on_trial(struct trials *trials, const struct blame_action *action)
{
    struct trial_attempts *had = (struct trial_attempts *)action->past;
    if (action->excuse) {
        unshown_remove(&trials->unshown, &had->open);
        auto_free char *reason =
            xformat("%s, not counted: %s", status_name(action->excused.status), action->excuse);
        attempt_excuse(had->list.items[action->excused.number - 1], reason);
    }
    if (action->kind == BLAME_SETTLE)
        settle_as_blamed(had->trial, action->status);
    else if (action->kind != BLAME_HOLD)
        array_push(&trials->due, had->trial);
}

static void act_on_device(struct trials *trials, const struct blame_action *action)
{
    const struct site *site = action->site;
    if (action->kind == BLAME_EXAMINE) {
        struct trial *witness = trial_new(trials, action->witness.test, action->witness.cell, 0);
        attempts_of(witness)->examines = site;
        array_push(&trials->due, witness);
        return;
    }
    run_notices_tell_of_device(&trials->notices, action);
    if (action->kind == BLAME_BAN)
        dispatch_ban(trials->attempts.dispatch, site, "it fails everything");
}

static void tell_blame(struct trials *trials, struct blame_event event)
{
    struct blame_actions actions = { 0 };
    blame_step(trials->blame, &event, &actions);
    array_each(action, &actions)
        (action->past ? act_on_trial : act_on_device)(trials, action);
    free(actions.items);
}

static void settle_pin_conflict(struct trial *trial, const char *reason)
{
    struct trials *trials = trials_of(&trial->submission);
    bool is_error = !trials->attempts.skips_pin_conflict;
    trials->notices.pin_conflicts += !is_error;
    settle(trial, is_error ? STATUS_NOT_RUN : STATUS_SKIP, reason, false);
}

static const char *find_missing_file(const struct trial *trial)
{
    const struct test *test = trial->submission.test;
    list_each(name, test->traits->required_files) {
        auto_free char *path = path_join(test->cwd, *name);
        if (!inputs_exists(path, trial->step ? trial->step->earlier : NULL))
            return *name;
    }
    return NULL;
}

/* It gets to no device, so a skip rule that holds anywhere in its cell is taken to be meant. */
static void settle_unable(struct trial *trial, struct verdict verdict)
{
    const struct trials *trials = trials_of(&trial->submission);
    const char *rule =
        rule_find_skip_in_pool(trials->settings.requests->expectations, trial->submission.test,
                               trial->cell, trials->attempts.dispatch);
    settle_as(trial, rule ? verdict_make(STATUS_SKIP, "skipped by %s", rule) : verdict);
}

bool trial_prepare(struct trial *trial)
{
    struct trials *trials = trials_of(&trial->submission);
    const struct test *test = trial->submission.test;
    const struct step *setup = trial->step ? trial->step->failed_setup : NULL;
    auto_free char *rule = find_rule(trial, RULE_SKIP, NULL);
    const char *missing;
    struct error err;
    bool ready = false;
    if (test->traits->disabled)
        settle(trial, STATUS_SKIP, test->traits->disabled, false);
    else if (rule)
        settle_as(trial, verdict_make(STATUS_SKIP, "skipped by %s", rule));
    else if (trials->stopped)
        trial_did_not_run(trial, NULL, &(struct outcome){ OUTCOME_CANCELLED });
    else if (trial->step && trial->step->in_cycle)
        settle(trial, STATUS_NOT_RUN, "its DEPENDS and fixtures lead into a cycle", false);
    else if (setup)
        settle_unable(trial,
                      verdict_make(setup->status == STATUS_LOST ? STATUS_LOST : STATUS_NOT_RUN,
                                   "its fixture's setup %s ended as %s", setup->test->name,
                                   status_name(setup->status)));
    else if (test->traits->broken)
        settle(trial, STATUS_NOT_RUN, test->traits->broken, false);
    else if ((missing = find_missing_file(trial)))
        settle_unable(trial,
                      verdict_make(STATUS_NOT_RUN, "%s of its REQUIRED_FILES is missing", missing));
    else if (request_check_pins(trials->settings.requests, test, trial->cell->vary, &err) < 0)
        settle_pin_conflict(trial, err.text);
    else
        ready = true;
    if (ready && can_testify(trial))
        tell_blame(trials, (struct blame_event){ BLAME_QUEUED, .witness = { test, trial->cell } });
    return ready;
}

/* A further attempt stays on the same kind of device, where a failure of that kind shows again. */
struct placement trial_placement(const struct trial *trial, struct arena *arena)
{
    struct placement placement = request_placement(trials_of(&trial->submission)->settings.requests,
                                                   trial->submission.test, trial->cell, arena);
    const struct trial_attempts *had = trial->had;
    if (had && had->examines) {
        placement.host = had->examines->host;
        placement.device = had->examines->device;
    } else if (had && last_site(trial)) {
        placement.kind = last_site(trial)->kind;
        placement.exclusive |= had->past.alone;
    }
    return placement;
}

bool trial_expected_itself(const struct trial *trial)
{
    return trial->had && trial->had->past.last.status == STATUS_XFAIL && !trial->had->past.failures;
}

bool trial_is_urgent(const struct trial *trial)
{
    return (trial->had && trial->had->examines) || trial->submission.test->kind == TEST_UNLISTED ||
           (trial->step && trial->step->followers.count);
}

static void keep(struct trial *trial, struct attempt *attempt, const struct outcome *outcome,
                 const struct verdict *verdict)
{
    struct trial_attempts *had = attempts_of(trial);
    attempt_end(attempt, outcome, verdict);
    array_push(&had->list, attempt);
    free(had->last_reason);
    had->last_reason = xstrdup(verdict->reason);
}

/* Gives whether the trial was a witness, which is then freed. */
static bool testify(struct trial *trial, struct attempt *attempt, struct attempt_facts facts)
{
    struct trials *trials = trials_of(&trial->submission);
    const struct site *site = trial->had ? trial->had->examines : NULL;
    if (!site)
        return false;
    attempt_discard(attempt);
    trial_drop(trial);
    tell_blame(trials, (struct blame_event){ BLAME_TESTIFIED, .attempt = facts, .site = site });
    return true;
}

/* A host that has not answered may have one. */
static bool has_peer(const struct dispatch *dispatch, const struct site *site)
{
    for (size_t i = 0; i < dispatch_host_count(dispatch); i++) {
        struct host_view host = dispatch_host(dispatch, i);
        if (!host.site_count)
            return true;
        for (const struct site *peer = host.sites; peer < host.sites + host.site_count; peer++)
            if (string_is(peer->kind, site->kind) &&
                !(string_is(peer->host, site->host) && string_is(peer->device, site->device)))
                return true;
    }
    return false;
}

static void tell_of_attempt(struct trial *trial, struct attempt *attempt,
                            const struct outcome *outcome, const struct verdict *verdict,
                            bool leaves_batch)
{
    struct trials *trials = trials_of(&trial->submission);
    const struct site *as_run = site_as_run(outcome->site, outcome->exit);
    auto_free char *xfail = find_rule(trial, RULE_XFAIL, as_run);
    auto_free char *flaky = find_rule(trial, RULE_FLAKY, as_run);
    bool is_known =
        verdict->status != STATUS_PASS &&
        results_expected_gpu_bytes(trials->attempts.results, trial->submission.test->name);
    struct attempt_facts facts = {
        .status = verdict->status,
        .number = attempts_of(trial)->list.count + 1,
        .time = { outcome->site, attempt_started_ms(attempt), clock_ms() },
        .had_company = outcome->exit->had_company,
        .disturbed = outcome->exit->disturbed,
        .expected_to_fail = xfail != NULL,
        .expected_flaky = flaky != NULL,
        .as_run = as_run,
        .memory = memory_facts_of(outcome->exit, attempt_names_shortage(attempt), is_known),
        .can_move = verdict->status != STATUS_PASS && trials->settings.may_move &&
                    has_peer(trials->attempts.dispatch, outcome->site),
    };
    if (testify(trial, attempt, facts))
        return;
    if (trials->settings.failures && status_is_failure(verdict->status))
        rerunnables_add(trials->settings.failures, trials->settings.requests,
                        trial->submission.test, trial->cell,
                        trial->step ? trial->step->earlier : NULL, outcome, flaky);
    keep(trial, attempt, outcome, verdict);
    if (status_is_failure(verdict->status))
        show_unless_settled_soon(trial, as_run, attempt);
    tell_blame(trials, (struct blame_event){ leaves_batch ? BLAME_LEFT_BATCH : BLAME_JUDGED,
                                             &trial->had->past, facts, outcome->devices });
}

void trial_ran(struct trial *trial, struct attempt *attempt, const struct outcome *outcome,
               const struct verdict *verdict)
{
    tell_of_attempt(trial, attempt, outcome, verdict, false);
}

void trial_leave_batch(struct trial *trial, struct attempt *attempt, const struct outcome *outcome,
                       const struct verdict *verdict)
{
    tell_of_attempt(trial, attempt, outcome, verdict, true);
}

void trial_keep_lost_attempt(struct trial *trial, struct attempt *attempt,
                             const struct outcome *outcome)
{
    const char *reason = outcome->kind == OUTCOME_CANCELLED ? trials_of(&trial->submission)->stopped
                                                            : outcome->reason;
    struct verdict verdict = verdict_make(STATUS_LOST, "%s", reason ? reason : "");
    keep(trial, attempt, outcome, &verdict);
}

static void settle_unmatched(struct trial *trial, const char *reason)
{
    struct trials *trials = trials_of(&trial->submission);
    const struct test *test = trial->submission.test;
    const char *rule = rule_find_skip_in_pool(trials->settings.requests->expectations, test,
                                              trial->cell, trials->attempts.dispatch);
    if (trial->had) {
        settle_as(trial,
                  verdict_make(STATUS_LOST, "no device is left to run it again: %s", reason));
    } else if (rule) {
        settle_as(trial, verdict_make(STATUS_SKIP, "skipped by %s", rule));
    } else {
        coverage_add(&trials->notices.coverage, trials->settings.pool, test, trial->cell->name);
        settle(trial, STATUS_SKIP, reason, false);
    }
}

void trial_did_not_run(struct trial *trial, struct attempt *attempt, const struct outcome *outcome)
{
    struct trials *trials = trials_of(&trial->submission);
    struct attempt_facts lost = { STATUS_LOST };
    if (testify(trial, attempt, lost))
        return;
    bool cannot_start =
        outcome->kind == OUTCOME_NOT_FOUND || outcome->kind == OUTCOME_NOT_EXECUTABLE;
    if (cannot_start && outcome->site) {
        struct verdict verdict = attempt_judge(attempt, outcome);
        keep(trial, attempt ? attempt : attempt_new(&trials->attempts, trial->submission.test),
             outcome, &verdict);
    } else if (attempt) {
        trial_keep_lost_attempt(trial, attempt, outcome);
    }
    if (trial->had && trial->had->past.failures) {
        tell_blame(trials, (struct blame_event){ BLAME_NO_RUN, &trial->had->past, lost });
    } else if (cannot_start) {
        settle(trial, STATUS_NOT_RUN, outcome->reason, false);
    } else if (outcome->kind == OUTCOME_PIN_CONFLICT) {
        settle_pin_conflict(trial, outcome->reason);
    } else if (outcome->kind == OUTCOME_NO_MATCH) {
        settle_unmatched(trial, outcome->reason);
    } else {
        bool cut_off = outcome->kind == OUTCOME_CANCELLED && trials->stopped;
        /* What --fail-fast cuts off was left on purpose, and the failure is the news. */
        bool left = cut_off && trials->stopped_by_failures;
        settle(trial, left ? STATUS_SKIP : STATUS_LOST, cut_off ? trials->stopped : outcome->reason,
               left);
    }
}

void trials_init(struct trials *trials, struct attempts attempts,
                 const struct trial_settings *settings)
{
    *trials = (struct trials){ attempts, *settings, .blame = blame_new(settings->retries) };
    trials->attempts.gives_notices = true;
    trials->notices.results = attempts.results;
    unshown_init(&trials->unshown, &trials->attempts);
}

void trials_on_job_began(const struct submission *submission, const struct site *site)
{
    tell_blame(trials_of(submission),
               (struct blame_event){ BLAME_JOB_BEGAN, .site = site, .job = submission });
}

void trials_on_job_ended(const struct submission *submission, bool hung)
{
    tell_blame(trials_of(submission),
               (struct blame_event){ BLAME_JOB_ENDED, .job = submission, .hung = hung });
}

struct trial *trials_take_due(struct trials *trials)
{
    if (trials->first_due < trials->due.count)
        return trials->due.items[trials->first_due++];
    trials->first_due = trials->due.count = 0;
    return NULL;
}

bool trials_are_busy(const struct trials *trials)
{
    return trials->attempts.tasks || blame_holds_any(trials->blame);
}

bool trials_resolve(struct trials *trials)
{
    if (trials->attempts.tasks || !blame_holds_any(trials->blame))
        return false;
    tell_blame(trials, (struct blame_event){ BLAME_IDLE });
    return true;
}

size_t trials_count_waiting_failures(const struct trials *trials)
{
    return blame_count_waiting(trials->blame);
}

void trials_stop_waiting(struct trials *trials)
{
    tell_blame(trials, (struct blame_event){ BLAME_HURRY });
}

void trials_stop(struct trials *trials, const char *reason, bool by_failures)
{
    if (trials->stopped)
        return;
    trials->stopped = xstrdup(reason);
    trials->stopped_by_failures = by_failures;
    results_notice(trials->attempts.results, "stopped", "%s", reason);
    dispatch_cancel_all(trials->attempts.dispatch);
}

bool trials_have_holes(const struct trials *trials)
{
    return trials->notices.coverage.holes;
}

void trials_report(struct trials *trials)
{
    tell_blame(trials, (struct blame_event){ BLAME_RUN_ENDED });
    run_notices_report(&trials->notices);
}

void trials_clear(struct trials *trials)
{
    unshown_clear(&trials->unshown);
    blame_free(trials->blame);
    run_notices_clear(&trials->notices);
    strings_clear(&trials->quiet_sources);
    free(trials->due.items);
    free(trials->stopped);
}
