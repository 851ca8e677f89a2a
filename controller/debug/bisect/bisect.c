#include "controller/debug/bisect/bisect.h"

#include "controller/debug/campaign.h"
#include "controller/model/exit_codes.h"
#include "controller/results/evidence/render.h"

#include <stdlib.h>
#include <sys/queue.h>

struct bisect_place {
    const struct cell *cell;
    unsigned window, pending; /* runs */
    bool has_passed, is_lost;
    bool is_alone; /* its runs share no device */
};

struct bisect_trial {
    struct submission submission;
    struct bisector *bisector;
    struct bisect_place *place;
    struct search_run run;
    bool is_alone, is_cancelled;
    TAILQ_ENTRY(bisect_trial) link;
};

struct bisector {
    struct subject *subject;
    unsigned runs_max;
    struct bisection *found;
    struct search *search;
    struct campaign campaign;
    struct test test;
    ARRAY(struct bisect_place) places;
    size_t turn; /* the place that is asked first */
    TAILQ_HEAD(, bisect_trial) trials;
};

static void advance(struct bisector *bisector);

static const struct strings *variation_of(const struct bisect_trial *trial)
{
    return &trial->bisector->subject->matrix.variations.items[trial->run.version];
}

static void describe_trial(void *context, struct plan_request *ret, struct arena *arena)
{
    const struct bisect_trial *trial = context;
    subject_describe(trial->bisector->subject, variation_of(trial), ret, arena);
}

/* 125 is git bisect's "cannot test". A shell or the dynamic loader gives 126 or 127 for a program
 * that it cannot start, but the loader gives 1 if a library is too old. */
static bool says_it_cannot_run(const struct attempt *attempt, const Rrun__Exit *exit)
{
    struct ending ending = ending_of(exit);
    return ending_is_exit(ending) &&
           ((ending.code >= EXIT_OWN_FAILURE && ending.code <= EXIT_NOT_FOUND) ||
            (ending.code == 1 && attempt_lacks_version(attempt)));
}

static enum run_end end_of(const struct attempt *attempt, const struct outcome *outcome,
                           const struct verdict *verdict)
{
    if (verdict->status == STATUS_LOST || outcome->kind == OUTCOME_NO_MATCH)
        return RUN_DROPPED;
    if (!status_ran(verdict->status) || says_it_cannot_run(attempt, outcome->exit))
        return RUN_UNABLE;
    return verdict->status == STATUS_PASS      ? RUN_PASSED
           : verdict->status == STATUS_CRASH   ? RUN_CRASHED
           : verdict->status == STATUS_TIMEOUT ? RUN_TIMED_OUT
           : verdict->status == STATUS_OOM     ? RUN_OUT_OF_MEMORY
                                               : RUN_FAILED;
}

static void keep_example(struct bisection *found, struct bisect_ends *ends,
                         const struct outcome *outcome, const char *reason)
{
    if (!ends->how) {
        auto_free char *signature =
            outcome->kind == OUTCOME_RAN ? evidence_signature(outcome->exit) : NULL;
        ends->how = arena_strdup(&found->arena, signature ? signature : reason);
    }
    example_offer(&ends->example, outcome, &found->arena);
}

static void lose_place(struct bisector *bisector, struct bisect_place *place, const char *reason)
{
    if (!place->is_lost)
        campaign_give_up(&bisector->campaign, place->cell, reason);
    place->is_lost = bisector->found->was_cut = true;
}

static void add_result(struct bisect_trial *trial, struct attempt *attempt, enum run_end end,
                       const struct outcome *outcome, const struct verdict *verdict)
{
    struct bisector *bisector = trial->bisector;
    struct bisect_version *version = &bisector->found->versions[trial->run.version];
    bisector->found->runs++;
    version->ends[end].count++;
    keep_example(bisector->found, &version->ends[end], outcome, verdict->reason);
    trial->place->has_passed |= end == RUN_PASSED;
    campaign_add_result(&bisector->campaign, attempt, outcome, verdict,
                        (struct result){ .test = bisector->test.name,
                                         .cell = trial->place->cell->name,
                                         .vary = variation_of(trial),
                                         .repeat = ++version->runs });
}

static void keep_runs_alone(const struct bisector *bisector, struct bisect_place *place)
{
    place->is_alone = true;
    if (bisector->subject->each == EACH_DEVICE)
        place->window = 1;
}

static void on_trial_done(void *context, struct attempt *attempt, const struct outcome *outcome,
                          const struct verdict *verdict)
{
    auto_free struct bisect_trial *trial = context;
    struct bisector *bisector = trial->bisector;
    enum run_end end = end_of(attempt, outcome, verdict);
    /* One failure makes a version bad, so it must not be that of a neighbour that hung the GPU. */
    if (end > RUN_PASSED && outcome->exit->disturbed && !trial->is_alone) {
        end = RUN_DROPPED;
        keep_runs_alone(bisector, trial->place);
    } else if (end == RUN_DROPPED && !trial->is_cancelled && !bisector->campaign.is_stopped) {
        lose_place(bisector, trial->place, verdict->reason);
    }
    if (end != RUN_DROPPED)
        add_result(trial, attempt, end, outcome, verdict);
    else
        attempt_discard(attempt);
    search_end_run(bisector->search, trial->run.id, end);
    trial->place->pending--;
    TAILQ_REMOVE(&bisector->trials, trial, link);
    advance(bisector);
}

static bool add_trial(struct bisector *bisector, size_t index)
{
    static const struct attempt_handlers handlers = { .describe = describe_trial,
                                                      .on_done = on_trial_done };
    struct bisect_place *place = &bisector->places.items[index];
    struct search_run run;
    if (place->is_lost || place->pending >= place->window ||
        !search_begin_run(bisector->search, index, &run))
        return false;
    struct bisect_trial *trial = xalloc(sizeof *trial);
    *trial = (struct bisect_trial){ { &bisector->campaign.attempts, &handlers, &bisector->test },
                                    bisector,
                                    place,
                                    run,
                                    place->is_alone };
    TAILQ_INSERT_TAIL(&bisector->trials, trial, link);
    place->pending++;
    struct placement placement = bisector->subject->placement;
    placement.exclusive |= place->is_alone;
    cell_confine(place->cell, &placement);
    attempts_submit(&trial->submission, &placement, 0);
    return true;
}

/* A run that still waits may be behind somebody's long job. */
static void cancel_needless_trials(struct bisector *bisector)
{
    struct bisect_trial *trial;
    TAILQ_FOREACH(trial, &bisector->trials, link) {
        if (trial->is_cancelled ||
            (trial->submission.attempt && search_awaits(bisector->search, trial->run.id)))
            continue;
        trial->is_cancelled = true;
        task_cancel(trial->submission.task);
    }
}

/* A version is chosen only when a share is there for it, so that each choice has the latest news.
 */
static void advance(struct bisector *bisector)
{
    size_t count = bisector->places.count, jobs_max = bisector->subject->pool.jobs;
    if (bisector->campaign.is_stopped || !bisector->search)
        return;
    campaign_hold_if_behind(&bisector->campaign);
    for (size_t idle = 0, i = bisector->turn;
         idle < count && (!jobs_max || bisector->campaign.attempts.tasks < jobs_max); i++) {
        idle = add_trial(bisector, i % count) ? 0 : idle + 1;
        bisector->turn = idle ? bisector->turn : i % count + 1;
    }
    results_set_total(bisector->campaign.results,
                      bisector->found->runs + bisector->campaign.attempts.tasks);
    if (search_has_enough(bisector->search))
        cancel_needless_trials(bisector);
}

static void on_answered(void *context)
{
    struct bisector *bisector = context;
    struct subject *subject = bisector->subject;
    struct dispatch *dispatch = bisector->campaign.attempts.dispatch;
    matrix_make_cells(&subject->matrix, subject->each, &subject->pool, dispatch);
    size_t versions = subject->matrix.variations.count;
    for (size_t i = 0; i < subject->matrix.cells.count; i += versions) {
        const struct cell *cell = &subject->matrix.cells.items[i];
        struct bisect_place place = { cell, LARGER(cell_room_of(cell, dispatch).shares, 1) };
        if (subject->pool.exclusive || subject->placement.exclusive)
            keep_runs_alone(bisector, &place);
        array_push(&bisector->places, place);
    }
    bisector->search = search_new(versions, bisector->places.count, bisector->runs_max);
    advance(bisector);
}

static void conclude(struct bisector *bisector)
{
    struct bisection *found = bisector->found;
    if (!bisector->search)
        bisector->search = search_new(bisector->subject->matrix.variations.count, 1, 1);
    found->answer = search_answer(bisector->search);
    found->sought = search_sought(bisector->search);
    for (size_t i = 0; found->sought && i < bisector->places.count; i++) {
        const struct bisect_place *place = &bisector->places.items[i];
        if (place->has_passed && !search_uses_place(bisector->search, i))
            strings_add(&found->places_left_out, place->cell->name);
    }
}

void bisect_run(struct subject *subject, unsigned runs_max, struct addresses *addresses,
                struct results *results, struct bisection *ret)
{
    *ret = (struct bisection){ 0 };
    ret->versions = arena_new(&ret->arena, struct bisect_version, subject->matrix.variations.count);
    struct bisector bisector = { subject, runs_max, ret,
                                 .test = { .name = subject->request.name,
                                           .traits = &test_plain_traits } };
    TAILQ_INIT(&bisector.trials);
    bisector.campaign =
        (struct campaign){ "the search", results, .on_answered = on_answered, &bisector };
    campaign_open(&bisector.campaign, addresses, &subject->pool, subject->planner);
    dispatch_run(bisector.campaign.attempts.dispatch);
    ret->was_cut |= bisector.campaign.was_interrupted;
    conclude(&bisector);
    campaign_close(&bisector.campaign);
    search_free(bisector.search);
    free(bisector.places.items);
}

void bisection_clear(struct bisection *bisection)
{
    strings_clear(&bisection->places_left_out);
    arena_clear(&bisection->arena);
}
