/* One run of a hunt, from its task to its count. */
#include "base/clock.h"
#include "controller/debug/hunt/place.h"
#include "controller/debug/records/replay.h"
#include "controller/results/evidence/render.h"
#include "controller/sources/catalog.h"
#include "controller/suite/run/trial.h"

enum {
    ENDINGS_MAX = 1000
};

struct run {
    struct place *place;
    struct hunt_cell *cell;
    unsigned number;
    struct test test;
    struct logbook *attempt; /* while it runs */
    struct scanner scanner;
    uint64_t started_ms;
};

static void describe_run(void *context, struct plan_request *ret, struct arena *arena)
{
    const struct run *run = context;
    const struct strings *vary = run->cell->cell->vary;
    *ret = run->place->hunt->request;
    ret->vary = strings_list(vary);
    if (!ret->start)
        return;
    Rrun__Start *start = arena_copy(arena, ret->start, sizeof *start);
    array_each(setting, vary) {
        const char *equals = strchr(*setting, '=');
        const char *name = arena_copy(arena, *setting, strcspn(*setting, "="));
        replay_set_variable(start,
                            variable_new(arena, name, equals ? equals + 1 : NULL,
                                         RRUN__VARIABLE__LAYER__OPTION, "--vary"),
                            arena);
    }
    ret->start = start;
}

static ssize_t write_output(void *context, const void *data, size_t size)
{
    struct run *run = context;
    logbook_write(run->attempt, LOG_STDOUT, data, size);
    scanner_feed(&run->scanner, data, size);
    return (ssize_t)size;
}

static ssize_t write_errors(void *context, const void *data, size_t size)
{
    logbook_write(((struct run *)context)->attempt, LOG_STDERR, data, size);
    return (ssize_t)size;
}

static void on_running(void *context, const struct site *site, const char *job,
                       struct task_streams *ret)
{
    (void)site, (void)job;
    struct run *run = context;
    struct hunt *hunt = run->place->hunt;
    run->attempt = results_new_logbook(hunt->results, run->test.name);
    run->started_ms = clock_ms();
    scanner_init(&run->scanner, &run->test);
    ret->output = (struct flow_end){ .fd = -1, .write = write_output, .context = run };
    ret->errors = (struct flow_end){ .fd = -1, .write = write_errors, .context = run };
    ret->written_folder = logbook_folder(run->attempt);
    results_set_running(hunt->results, ++hunt->running);
}

/* NULL if it never ran. */
static struct logbook *take_attempt(struct run *run)
{
    struct hunt *hunt = run->place->hunt;
    struct logbook *attempt = run->attempt;
    run->attempt = NULL;
    if (attempt) {
        scanner_finish(&run->scanner);
        results_set_running(hunt->results, --hunt->running);
    }
    return attempt;
}

static bool on_fault(void *context, const struct outcome *outcome)
{
    (void)outcome;
    struct logbook *attempt = take_attempt(context);
    if (attempt)
        logbook_discard(attempt);
    return true;
}

static void note_failure(struct hunt *hunt, const struct outcome *outcome, const char *reason)
{
    auto_free char *signature = evidence_signature(outcome->exit);
    const char *what = signature ? signature : reason;
    array_each(ending, &hunt->failures) {
        if (string_is(ending->what, what)) {
            ending->count++;
            return;
        }
    }
    if (hunt->failures.count == ENDINGS_MAX)
        return;
    auto_free char *repro =
        evidence_repro_line(outcome->exit, outcome->site->address, outcome->job);
    struct ending ending = { arena_strdup(&hunt->arena, what), 1 };
    if (repro) {
        ending.job = arena_format(&hunt->arena, "%s@%s", outcome->job, outcome->site->address);
        ending.repro = arena_strdup(&hunt->arena, repro);
    }
    array_push(&hunt->failures, ending);
}

static void count(struct run *run, const struct outcome *outcome, const struct verdict *verdict)
{
    struct hunt *hunt = run->place->hunt;
    struct hunt_cell *cell = run->cell;
    if (outcome->kind != OUTCOME_RAN) {
        if (!cell->given_up)
            results_notice(hunt->results, "incomplete", "giving up%s%s: %s",
                           cell->cell->name ? " on " : "", cell->cell->name ? cell->cell->name : "",
                           verdict->reason);
        cell->given_up = hunt->incomplete = true;
    } else if (verdict->status == STATUS_SKIP) {
        cell->skips++;
    } else if (verdict->status == STATUS_PASS) {
        cell->tally.runs++;
        if (!hunt->passing_job && outcome->exit->evidence && outcome->exit->evidence->recorded)
            hunt->passing_job =
                arena_format(&hunt->arena, "%s@%s", outcome->job, outcome->site->address);
    } else {
        cell->tally.runs++;
        cell->tally.failures++;
        note_failure(hunt, outcome, verdict->reason);
        if (!outcome->exit->wait_status)
            dispatch_keep_record(hunt->dispatch, outcome->site, outcome->job);
        if (hunt->until_failure)
            hunt_stop(hunt);
    }
}

static void add_result(struct run *run, struct logbook *attempt, const struct outcome *outcome)
{
    struct verdict verdict =
        outcome->kind == OUTCOME_RAN
            ? verdict_of_exit(&run->test, outcome->exit, &run->scanner.findings)
            : verdict_make(outcome->kind == OUTCOME_LOST ? STATUS_LOST : STATUS_NOT_RUN, "%s",
                           outcome->reason);
    struct logbook_end end = attempt_end_of(outcome, &verdict);
    end.started_ms = run->started_ms;
    struct logbooks logbooks = { 0 };
    if (attempt) {
        logbook_end(attempt, &end);
        array_push(&logbooks, attempt);
    }
    results_add(run->place->hunt->results,
                &(struct result){ .test = run->test.name,
                                  .status = verdict.status,
                                  .reason = end.reason,
                                  .cell = run->cell->cell->name,
                                  .vary = run->cell->cell->vary,
                                  .repeat = run->number },
                logbooks);
    count(run, outcome, &verdict);
}

static void on_done(void *context, const struct outcome *outcome)
{
    auto_free struct run *run = context;
    struct logbook *attempt = take_attempt(run);
    if (outcome->kind != OUTCOME_CANCELLED)
        add_result(run, attempt, outcome);
    else if (attempt)
        logbook_discard(attempt);
    run->place->pending--;
    place_advance(run->place);
}

void place_add_run(struct place *place, struct hunt_cell *cell)
{
    static const struct task_handlers handlers = { describe_run, NULL, on_running, on_fault,
                                                   on_done };
    struct hunt *hunt = place->hunt;
    struct run *run = xalloc(sizeof *run);
    *run = (struct run){
        place, cell, ++cell->begun, { .name = hunt->request.name, .traits = &test_plain_traits }
    };
    struct placement placement = place_placement(place);
    place->turn = (size_t)(cell - place->cells) + 1;
    place->pending++;
    dispatch_add(hunt->dispatch, &placement, 0, &handlers, run);
}
