#include "controller/suite/run/trial.h"

#include "base/path.h"
#include "base/units.h"
#include "controller/suite/run/past.h"
#include "controller/suite/run/request.h"

#include <stdlib.h>
#include <unistd.h>

struct trial *trial_new(struct suite *suite, const struct test *test, const struct cell *cell,
                        unsigned repeat)
{
    struct trial *trial = xalloc(sizeof *trial);
    *trial = (struct trial){ suite, test, cell, .repeat = repeat };
    return trial;
}

static void trial_free(struct trial *trial)
{
    if (trial->past)
        free(trial->past->attempts.items);
    free(trial->past);
    free(trial);
}

static void discard_attempts_after(struct trial *trial, size_t kept)
{
    while (trial->past && trial->past->attempts.count > kept)
        logbook_discard(trial->past->attempts.items[--trial->past->attempts.count]);
}

void trial_drop(struct trial *trial)
{
    discard_attempts_after(trial, 0);
    trial_free(trial);
}

const char *trial_find_rule(const struct trial *trial, enum rule_verb verb)
{
    const struct site *site = trial->past ? trial->past->last.site : NULL;
    const char *xfail = trial->test->traits->xfail;
    if (verb == RULE_XFAIL && xfail && cell_satisfies(trial->cell, site, xfail))
        return arena_format(&trial->suite->catalog.arena, "%s:%u", trial->test->file,
                            trial->test->line);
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

static void count_result(struct trial *trial, enum status status, bool flaky_fails)
{
    struct suite *suite = trial->suite;
    const struct suite_options *options = suite->options;
    suite->failures += flaky_fails || status_is_failure(status);
    suite->lost += status == STATUS_LOST;
    suite->skipped += status == STATUS_SKIP;
    size_t limit = options->fail_fast ? 1 : (size_t)options->max_failures;
    if (limit && suite->failures >= limit && !suite->stopped) {
        suite->stopped_by_failures = true;
        suite_stop(suite, "the run was stopped after %s", units_show_count(limit, "failure").text);
    }
    if (options->write_expect && trial->past && status_ran(status))
        baseline_add(&suite->baseline,
                     &(struct sighting){ trial->test->name, trial->past->last.site,
                                         trial->cell->vary, status });
}

void trial_settle(struct trial *trial, enum status status, const char *reason)
{
    struct suite *suite = trial->suite;
    struct trial_past *past = trial->past;
    if (trial->step && trial->step->folders && past && status_ran(status)) {
        const char *folder = logbook_folder(past->attempts.items[past->attempts.count - 1]);
        if (access(folder, F_OK) == 0)
            order_add_folder(trial->step, folder);
    }
    bool flaky_fails = status == STATUS_FLAKY && suite->options->fail_on_flaky &&
                       !trial_find_rule(trial, RULE_FLAKY);
    auto_strings struct strings labels = { 0 };
    list_each(label, trial->test->traits->labels)
        strings_add(&labels, *label);
    results_add(suite->results,
                &(struct result){
                    .test = trial->test->name,
                    .status = status,
                    .reason = reason,
                    .cell = trial->cell->name,
                    .vary = trial->cell->vary,
                    .repeat = trial->repeat,
                    .labels = &labels,
                    .left = trial->left,
                    .unexpected = flaky_fails,
                },
                past ? past->attempts : (struct logbooks){ 0 });
    if (past)
        past->attempts = (struct logbooks){ 0 };
    count_result(trial, status, flaky_fails);
    if (trial->step)
        order_finish(&suite->order, trial->step, status);
    trial_free(trial);
}

void trial_settle_as(struct trial *trial, struct verdict verdict)
{
    trial_settle(trial, verdict.status, verdict.reason);
}

static void settle_pin_conflict(struct trial *trial, const char *reason)
{
    bool is_error = trial->suite->call->options.on_pin_conflict == ON_CONFLICT_ERROR;
    trial->suite->pin_conflicts += !is_error;
    trial_settle(trial, is_error ? STATUS_NOT_RUN : STATUS_SKIP, reason);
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
    list_each(name, trial->test->traits->required_files) {
        auto_free char *path = path_join(trial->test->cwd, *name);
        if (!inputs_exists(path, trial->step ? trial->step->earlier : NULL))
            return *name;
    }
    return NULL;
}

bool trial_prepare(struct trial *trial)
{
    const struct test_traits *traits = trial->test->traits;
    const struct step *setup = trial->step ? trial->step->failed_setup : NULL;
    const char *rule, *missing;
    bool ready = false;
    if (traits->disabled)
        trial_settle(trial, STATUS_SKIP, traits->disabled);
    else if ((rule = trial_find_rule(trial, RULE_SKIP)))
        trial_settle_as(trial, verdict_make(STATUS_SKIP, "skipped by %s", rule));
    else if (trial->suite->stopped)
        trial_did_not_run(trial, NULL, &(struct outcome){ OUTCOME_CANCELLED });
    else if (trial->step && trial->step->in_cycle)
        trial_settle(trial, STATUS_NOT_RUN, "its DEPENDS and fixtures lead into a cycle");
    else if (setup)
        trial_settle_as(trial,
                        verdict_make(setup->status == STATUS_LOST ? STATUS_LOST : STATUS_NOT_RUN,
                                     "its fixture's setup %s ended as %s", setup->test->name,
                                     status_name(setup->status)));
    else if (traits->broken)
        trial_settle(trial, STATUS_NOT_RUN, traits->broken);
    else if ((missing = find_missing_file(trial)))
        trial_settle_as(
            trial, verdict_make(STATUS_NOT_RUN, "%s of its REQUIRED_FILES is missing", missing));
    else
        ready = check_pins(trial);
    if (ready)
        health_on_queued(&trial->suite->health, trial);
    return ready;
}

/* A further attempt stays on the same kind of device, where a failure of that kind shows again. */
struct placement trial_placement(const struct trial *trial, struct arena *arena)
{
    struct placement placement = test_placement(trial->suite, trial->test, trial->cell, arena);
    const struct trial_past *past = trial->past;
    if (trial->examines) {
        placement.host = trial->examines->host;
        placement.device = trial->examines->device;
    } else if (past && past->last.site) {
        placement.kind = past->last.site->kind;
        placement.exclusive |= past->alone;
    }
    return placement;
}

struct logbook_end attempt_end_of(const struct outcome *outcome, const struct verdict *verdict)
{
    const struct site *site = outcome->site;
    return (struct logbook_end){
        .status = verdict->status,
        .reason = *verdict->reason ? verdict->reason : NULL,
        .host = site ? site->host : NULL,
        .address = site ? site->address : NULL,
        .hello = site ? site->hello : NULL,
        .job = outcome->job,
        .device = outcome->devices && *outcome->devices ? outcome->devices : NULL,
        .exit = outcome->exit,
        .notes = outcome->notes,
    };
}

struct trial_past *trial_keep(struct trial *trial, struct logbook *attempt,
                              const struct logbook_end *end)
{
    if (!trial->past)
        trial->past = xalloc(sizeof *trial->past);
    logbook_end(attempt, end);
    array_push(&trial->past->attempts, attempt);
    return trial->past;
}

bool trial_settle_by_earlier_failure(struct trial *trial)
{
    struct trial_past *past = trial->past;
    if (!past || !past->failures)
        return false;
    discard_attempts_after(trial, past->counted.number);
    past->last = past->counted;
    trial_settle(trial, past->last.status, NULL);
    return true;
}

void trial_keep_lost_attempt(struct trial *trial, struct logbook *attempt,
                             const struct outcome *outcome)
{
    const char *reason =
        outcome->kind == OUTCOME_CANCELLED ? trial->suite->stopped : outcome->reason;
    struct verdict verdict = verdict_make(STATUS_LOST, "%s", reason ? reason : "");
    struct logbook_end end = attempt_end_of(outcome, &verdict);
    trial_keep(trial, attempt, &end);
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
        trial_settle_as(trial,
                        verdict_make(STATUS_LOST, "no device is left to run it again: %s", reason));
    } else if (rule) {
        trial_settle_as(trial, verdict_make(STATUS_SKIP, "skipped by %s", rule));
    } else {
        coverage_add(&trial->suite->coverage, &trial->suite->call->options, trial->test,
                     trial->cell->name);
        trial_settle(trial, STATUS_SKIP, reason);
    }
}

void trial_did_not_run(struct trial *trial, struct logbook *attempt, const struct outcome *outcome)
{
    if (trial->examines) {
        trial_testify(trial, attempt, STATUS_LOST);
        return;
    }
    bool cannot_start =
        outcome->kind == OUTCOME_NOT_FOUND || outcome->kind == OUTCOME_NOT_EXECUTABLE;
    if (cannot_start && outcome->site) {
        struct verdict verdict = verdict_make(STATUS_NOT_RUN, "%s", outcome->reason);
        struct logbook_end end = attempt_end_of(outcome, &verdict);
        trial_keep(trial,
                   attempt ? attempt
                           : results_new_logbook(trial->suite->results, trial->test->name),
                   &end);
    } else if (attempt) {
        trial_keep_lost_attempt(trial, attempt, outcome);
    }
    if (trial_settle_by_earlier_failure(trial))
        return;
    if (cannot_start) {
        trial_settle(trial, STATUS_NOT_RUN, outcome->reason);
    } else if (outcome->kind == OUTCOME_PIN_CONFLICT) {
        settle_pin_conflict(trial, outcome->reason);
    } else if (outcome->kind == OUTCOME_NO_MATCH) {
        settle_unmatched(trial, outcome->reason);
    } else {
        bool cut_off = outcome->kind == OUTCOME_CANCELLED && trial->suite->stopped;
        /* What --fail-fast cuts off was left on purpose, and the failure is the news. */
        trial->left = cut_off && trial->suite->stopped_by_failures;
        trial_settle(trial, trial->left ? STATUS_SKIP : STATUS_LOST,
                     cut_off ? trial->suite->stopped : outcome->reason);
    }
}
