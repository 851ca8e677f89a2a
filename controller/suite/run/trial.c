#include "controller/suite/run/trial.h"

#include "base/path.h"
#include "controller/suite/run/execution.h"
#include "controller/suite/run/request.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    FLAKY_RULE_RETRIES = 2
};

struct trial_past {
    ARRAY(struct attempt *) attempts;
    /* Of the last attempt that ran. */
    const struct site *site;
    enum status status;
    /* The same of the last failure that counts against the test, and its number; 0 if none does. */
    const struct site *deciding_site;
    enum status deciding_status;
    size_t deciding;
    char *first_failure;
    unsigned retries;
    bool alone;
};

struct trial *trial_new(struct suite *suite, const struct test *test, const struct cell *cell,
                        unsigned repeat)
{
    struct trial *trial = xalloc(sizeof *trial);
    *trial = (struct trial){ suite, test, cell, .repeat = repeat };
    return trial;
}

static void trial_free(struct trial *trial)
{
    if (trial->past) {
        free(trial->past->attempts.items);
        free(trial->past->first_failure);
    }
    free(trial->past);
    free(trial);
}

static void discard_attempts_after(struct trial *trial, size_t kept)
{
    while (trial->past && trial->past->attempts.count > kept)
        attempt_discard(trial->past->attempts.items[--trial->past->attempts.count]);
}

void trial_drop(struct trial *trial)
{
    discard_attempts_after(trial, 0);
    trial_free(trial);
}

/* Why the test is expected to be so where it last ran, or NULL. */
static const char *find_rule(const struct trial *trial, enum rule_verb verb)
{
    const struct site *site = trial->past ? trial->past->site : NULL;
    const char *xfail = trial->test->traits->xfail;
    if (verb == RULE_XFAIL && xfail && cell_satisfies(trial->cell, site, xfail))
        return trial->test->file;
    auto_rules struct rules rules = { 0 };
    expectations_find(&trial->suite->expectations, trial->test, &rules);
    array_each(item, &rules) {
        const struct rule *rule = *item;
        if (rule->verb == verb &&
            (!rule->condition || (site && cell_satisfies(trial->cell, site, rule->condition))))
            return rule->why;
    }
    return NULL;
}

static void count_result(struct trial *trial, enum status status)
{
    struct suite *suite = trial->suite;
    const struct suite_options *options = suite->options;
    bool flaky_fails =
        status == STATUS_FLAKY && options->fail_on_flaky && !find_rule(trial, RULE_FLAKY);
    suite->failed_on_flaky |= flaky_fails;
    suite->failures += flaky_fails || status_is_failure(status);
    suite->lost += status == STATUS_LOST;
    size_t limit = options->fail_fast ? 1 : (size_t)options->max_failures;
    if (limit && suite->failures >= limit && !suite->stopped) {
        suite->stopped_by_failures = true;
        suite_stop(suite, "the run was stopped after %zu failure%s", limit, limit > 1 ? "s" : "");
    }
    if (options->write_expect && status_ran(status))
        baseline_add(&suite->baseline, &(struct sighting){ trial->test->name, trial->past->site,
                                                           trial->cell->vary, status });
}

/* With no `reason`, the last attempt's is shown. */
static void settle(struct trial *trial, enum status status, const char *reason)
{
    struct suite *suite = trial->suite;
    struct trial_past *past = trial->past;
    if (trial->step && trial->step->folders && past && status_ran(status)) {
        const char *folder = attempt_folder(past->attempts.items[past->attempts.count - 1]);
        if (access(folder, F_OK) == 0)
            strings_add(trial->step->folders, folder);
    }
    auto_strings struct strings labels = { 0 };
    list_each(label, trial->test->traits->labels) strings_add(&labels, *label);
    results_add(suite->results, &(struct result){
                                    .test = trial->test->name,
                                    .status = status,
                                    .reason = reason,
                                    .cell = trial->cell->name,
                                    .vary = trial->cell->vary,
                                    .repeat = trial->repeat,
                                    .labels = &labels,
                                    .left = trial->left,
                                    .attempts = past ? past->attempts.items : NULL,
                                    .attempt_count = past ? past->attempts.count : 0,
                                });
    count_result(trial, status);
    if (trial->step)
        order_finish(&suite->order, trial->step, status);
    trial_free(trial);
}

static void settle_as(struct trial *trial, struct verdict verdict)
{
    settle(trial, verdict.status, verdict.reason);
}

static void settle_pin_conflict(struct trial *trial, const char *reason)
{
    bool is_error = trial->suite->call->options.on_pin_conflict == ON_CONFLICT_ERROR;
    trial->suite->pin_conflicts += !is_error;
    settle(trial, is_error ? STATUS_NOT_RUN : STATUS_SKIP, reason);
}

static bool check_pins(struct trial *trial)
{
    auto_arena struct arena arena = { 0 };
    struct plan_request request;
    struct error err;
    test_describe(trial->suite, trial->test, trial->cell->vary, &request, &arena);
    if (!trial->suite->has_pins || plan_check_pins(trial->suite->planner, &request, &err) == 0)
        return true;
    settle_pin_conflict(trial, err.text);
    return false;
}

static const char *find_missing_file(const struct trial *trial)
{
    const struct strings *folders = trial->step ? trial->step->folders : NULL;
    list_each(name, trial->test->traits->required_files)
    {
        auto_free char *path = path_join(trial->test->cwd, *name);
        if (!inputs_exists(path, folders ? strings_list(folders) : NULL))
            return *name;
    }
    return NULL;
}

bool trial_prepare(struct trial *trial)
{
    const struct test_traits *traits = trial->test->traits;
    const struct step *setup = trial->step ? trial->step->failed_setup : NULL;
    const char *rule, *missing;
    if (traits->disabled)
        settle(trial, STATUS_SKIP, traits->disabled);
    else if ((rule = find_rule(trial, RULE_SKIP)))
        settle_as(trial, verdict_make(STATUS_SKIP, "skipped by %s", rule));
    else if (trial->suite->stopped)
        trial_did_not_run(trial, NULL, &(struct outcome){ OUTCOME_CANCELLED });
    else if (trial->step && trial->step->in_cycle)
        settle(trial, STATUS_NOT_RUN, "its DEPENDS and fixtures lead into a cycle");
    else if (setup)
        settle_as(trial, verdict_make(setup->status == STATUS_LOST ? STATUS_LOST : STATUS_NOT_RUN,
                                      "its fixture's setup %s ended as %s", setup->test->name,
                                      status_name(setup->status)));
    else if (traits->broken)
        settle(trial, STATUS_NOT_RUN, traits->broken);
    else if ((missing = find_missing_file(trial)))
        settle_as(trial,
                  verdict_make(STATUS_NOT_RUN, "%s of its REQUIRED_FILES is missing", missing));
    else
        return check_pins(trial);
    return false;
}

/* A further attempt stays on the same kind of device, where a failure of that kind shows again. */
struct placement trial_placement(const struct trial *trial, struct arena *arena)
{
    struct placement placement = test_placement(trial->suite, trial->test, trial->cell, arena);
    const struct trial_past *past = trial->past;
    if (trial->examines) {
        placement.host = trial->examines->host;
        placement.device = trial->examines->device;
    } else if (past && past->site) {
        placement.kind = past->site->kind;
        placement.exclusive |= past->alone;
    }
    return placement;
}

struct attempt_end attempt_end_of(const struct outcome *outcome, const struct verdict *verdict)
{
    const struct site *site = outcome->site;
    return (struct attempt_end){
        .status = verdict->status,
        .reason = *verdict->reason ? verdict->reason : NULL,
        .host = site ? site->host : NULL,
        .address = site ? site->address : NULL,
        .hello = site ? site->hello : NULL,
        .job = outcome->job,
        .device = outcome->devices && *outcome->devices ? outcome->devices : NULL,
        .exit = outcome->exit,

    };
}

static struct trial_past *keep(struct trial *trial, struct attempt *attempt,
                               const struct attempt_end *end)
{
    if (!trial->past)
        trial->past = xalloc(sizeof *trial->past);
    attempt_end(attempt, end);
    array_push(&trial->past->attempts, attempt);
    return trial->past;
}

/* The last attempt is the test's own doing. */
static void count_attempt(struct trial_past *past)
{
    past->deciding = past->attempts.count;
    past->deciding_status = past->status;
    past->deciding_site = past->site;
    if (!past->first_failure)
        past->first_failure =
            xformat("%s on %s%s%s", status_name(past->status), past->site->host,
                    past->site->device ? " " : "", past->site->device ? past->site->device : "");
}

static void run_again_uncounted(struct trial *trial, const char *cause)
{
    struct trial_past *past = trial->past;
    auto_free char *reason = xformat("%s, not counted: %s", status_name(past->status), cause);
    attempt_revise(past->attempts.items[past->attempts.count - 1], STATUS_LOST, reason);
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
    if (find_rule(trial, RULE_FLAKY))
        allowed = LARGER(allowed, FLAKY_RULE_RETRIES);
    if (past->retries++ < allowed)
        execution_submit(trial);
    else
        settle(trial, past->status, NULL);
}

static void on_failure(struct trial *trial, const struct attempt_end *end)
{
    struct trial_past *past = trial->past;
    struct health *health = &trial->suite->health;
    const char *expected = find_rule(trial, RULE_XFAIL);
    bool shared = !past->alone && past->site->device;
    if (health_is_banned(health, past->site->host, end->device)) {
        trial_blame_device(trial);
    } else if (shared && end->exit->disturbed) {
        past->alone = true;
        run_again_uncounted(trial, "another test hung the device");
    } else if (expected) {
        settle_as(trial, verdict_make(STATUS_XFAIL, "%s, as expected by %s",
                                      end->reason ? end->reason : "it failed", expected));
    } else if (shared && end->status == STATUS_TIMEOUT && end->exit->had_company) {
        past->alone = true;
        count_attempt(past);
        execution_submit(trial);
    } else if (!health_hold(health, trial, past->site, end->status)) {
        trial_blame_test(trial);
    }
}

static void on_pass(struct trial *trial)
{
    const struct trial_past *past = trial->past;
    const struct site *site = past->site;
    const char *expected = find_rule(trial, RULE_XFAIL);
    bool steady = !expected && !past->first_failure && !find_rule(trial, RULE_FLAKY);
    health_on_pass(&trial->suite->health, steady ? trial : NULL, site);
    if (expected)
        settle_as(trial, verdict_make(STATUS_XPASS,
                                      "it passed on %s%s%s (%s), but is expected to fail by %s",
                                      site->host, site->device ? " " : "",
                                      site->device ? site->device : "", site->kind, expected));
    else if (past->first_failure)
        settle_as(trial, verdict_make(STATUS_FLAKY, "it passed %safter a %s",
                                      past->alone ? "alone " : "", past->first_failure));
    else
        settle(trial, STATUS_PASS, NULL);
}

/* A failure stands if no later attempt gives a better answer than it. */
static bool settle_by_earlier_failure(struct trial *trial)
{
    struct trial_past *past = trial->past;
    if (!past || !past->deciding)
        return false;
    discard_attempts_after(trial, past->deciding);
    past->site = past->deciding_site;
    settle(trial, past->deciding_status, NULL);
    return true;
}

static void report_as_witness(struct trial *trial, struct attempt *attempt, bool failed)
{
    if (attempt)
        attempt_discard(attempt);
    health_on_witness(&trial->suite->health, trial->examines, failed);
    trial_drop(trial);
}

void trial_ran(struct trial *trial, struct attempt *attempt, const struct attempt_end *end,
               const struct site *site)
{
    bool failed = status_ran(end->status) && end->status != STATUS_PASS;
    if (trial->examines) {
        report_as_witness(trial, attempt, failed && !end->exit->disturbed);
        return;
    }
    struct trial_past *past = keep(trial, attempt, end);
    past->site = site;
    past->status = end->status;
    if (failed)
        on_failure(trial, end);
    else if (end->status == STATUS_PASS)
        on_pass(trial);
    else if (!settle_by_earlier_failure(trial))
        settle(trial, end->status, NULL);
}

void trial_leave_batch(struct trial *trial, struct attempt *attempt, const struct attempt_end *end,
                       const struct site *site)
{
    struct trial_past *past = keep(trial, attempt, end);
    past->site = site;
    past->status = end->status;
    if (end->status != STATUS_LOST)
        count_attempt(past);
    execution_submit(trial);
}

void trial_keep_lost_attempt(struct trial *trial, struct attempt *attempt,
                             const struct outcome *outcome)
{
    const char *reason =
        outcome->kind == OUTCOME_CANCELLED ? trial->suite->stopped : outcome->reason;
    struct verdict verdict = verdict_make(STATUS_LOST, "%s", reason ? reason : "");
    struct attempt_end end = attempt_end_of(outcome, &verdict);
    keep(trial, attempt, &end);
}

/* The rule that keeps the test off a device which it could otherwise have had. */
static const char *find_skip_in_pool(const struct trial *trial)
{
    auto_rules struct rules rules = { 0 };
    const struct test_traits *traits = trial->test->traits;
    const struct cell *cell = trial->cell;
    expectations_find(&trial->suite->expectations, trial->test, &rules);
    for (size_t i = 0; rules.count && i < dispatch_host_count(trial->suite->dispatch); i++) {
        struct host_view host = dispatch_host(trial->suite->dispatch, i);
        for (const struct site *site = host.sites; site < host.sites + host.site_count; site++) {
            if (!cell_has_site(cell, site) ||
                (traits->required && !cell_satisfies(cell, site, traits->required)))
                continue;
            array_each(rule, &rules)
                if ((*rule)->verb == RULE_SKIP && (*rule)->condition &&
                    cell_satisfies(cell, site, (*rule)->condition))
                    return (*rule)->why;
        }
    }
    return NULL;
}

static void settle_unmatched(struct trial *trial, const char *reason)
{
    const char *rule = find_skip_in_pool(trial);
    if (trial->past) {
        settle_as(trial,
                  verdict_make(STATUS_LOST, "no device is left to run it again: %s", reason));
    } else if (rule) {
        settle_as(trial, verdict_make(STATUS_SKIP, "skipped by %s", rule));
    } else {
        coverage_add(&trial->suite->coverage, trial->test->name, trial->cell->name, reason);
        settle(trial, STATUS_SKIP, reason);
    }
}

void trial_did_not_run(struct trial *trial, struct attempt *attempt, const struct outcome *outcome)
{
    if (trial->examines) {
        report_as_witness(trial, attempt, false);
        return;
    }
    bool cannot_start =
        outcome->kind == OUTCOME_NOT_FOUND || outcome->kind == OUTCOME_NOT_EXECUTABLE;
    if (cannot_start && outcome->site) {
        struct verdict verdict = verdict_make(STATUS_NOT_RUN, "%s", outcome->reason);
        struct attempt_end end = attempt_end_of(outcome, &verdict);
        keep(trial, attempt ? attempt : attempt_begin(trial->suite->results, trial->test->name),
             &end);
    } else if (attempt) {
        trial_keep_lost_attempt(trial, attempt, outcome);
    }
    if (settle_by_earlier_failure(trial))
        return;
    if (cannot_start) {
        settle(trial, STATUS_NOT_RUN, outcome->reason);
    } else if (outcome->kind == OUTCOME_PIN_CONFLICT) {
        settle_pin_conflict(trial, outcome->reason);
    } else if (outcome->kind == OUTCOME_NO_MATCH) {
        settle_unmatched(trial, outcome->reason);
    } else {
        bool cut_off = outcome->kind == OUTCOME_CANCELLED && trial->suite->stopped;
        /* What --fail-fast cuts off was left on purpose, and the failure is the news. */
        trial->left = cut_off && trial->suite->stopped_by_failures;
        settle(trial, trial->left ? STATUS_SKIP : STATUS_LOST,
               cut_off ? trial->suite->stopped : outcome->reason);
    }
}
