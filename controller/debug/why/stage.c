#include "controller/debug/why/stage.h"

#include "base/clock.h"
#include "controller/attempt/verdict.h"

#include <stdlib.h>

enum {
    VOID_RUNS_MAX = 8, /* beyond one for each run that counted */
    LEAD_MAX_MS = 10000,
    /* A test that is shorter than its neighbour runs at so many points of the neighbour's time. */
    SAMPLES_PER_NEIGHBOUR = 8,
    SAMPLE_GAP_MAX_MS = 5000,
    /* A neighbour that is killed cannot clean up, so one that is nearly done may finish. */
    FINISH_WITHIN_MS = 5000,
    FINISH_PATIENCE_MS = 15000
};

/* The test or one neighbour, as a task that starts at its cue. */
struct actor {
    struct stage *stage;
    const struct part *part;
    struct extra *extra; /* NULL for the test */
    struct task *task;
    struct watch cue;
    uint64_t cue_ms;     /* after the first actor has begun to run */
    uint64_t started_ms; /* 0 unless it runs */
    struct scanner scanner;
};

/* A scene is one run of each neighbour, with as many of the test as fit. */
struct stage {
    struct dispatch *dispatch;
    struct cast cast;
    struct want want;
    struct notebook *notebook;
    struct page *page;
    struct actor test;
    ARRAY(struct actor) extras; /* never grows, as tasks and timers point into it */
    struct watch patience;
    bool is_over, is_cancelled;

    /* Of the scene. */
    enum timing timing;
    unsigned runs;
    bool has_begun, has_lost_extra, is_closing;
    bool missed_extra; /* the test's run began too late to meet one */
};

static void begin_scene(struct stage *stage);

static void set_trouble(struct stage *stage, const char *reason)
{
    if (!stage->page->trouble)
        stage->page->trouble =
            arena_format(&stage->notebook->arena, "%.*s", (int)strcspn(reason, "\n"), reason);
}

static void count_void(struct stage *stage, const char *reason)
{
    if (++stage->page->void_runs > VOID_RUNS_MAX + stage->page->runs.count)
        set_trouble(stage, reason);
}

static bool wants_more(const struct stage *stage)
{
    return !stage->is_cancelled && !stage->page->trouble && !want_is_met(stage->want, stage->page);
}

static void cancel_tasks(struct stage *stage)
{
    if (stage->test.task)
        task_cancel(stage->test.task);
    array_each(actor, &stage->extras)
        if (actor->task)
            task_cancel(actor->task);
}

static void on_patience_spent(void *context)
{
    struct stage *stage = context;
    if (!stage->is_closing)
        set_trouble(stage, "it was busy");
    cancel_tasks(stage);
}

static void close_scene(struct stage *stage)
{
    stage->is_closing = true;
    watch_stop(&stage->test.cue);
    array_each(actor, &stage->extras) {
        watch_stop(&actor->cue);
        if (actor->task && (!actor->started_ms || actor->started_ms + actor->extra->duration_ms >
                                                      clock_ms() + FINISH_WITHIN_MS))
            task_cancel(actor->task);
    }
    watch_after(&stage->patience, FINISH_PATIENCE_MS);
}

/* After a failure the moment is evidently right. After a pass, a later one may be. */
static uint64_t gap_ms(const struct stage *stage)
{
    const struct page *page = stage->page;
    if (!page->runs.count || page->runs.items[page->runs.count - 1] == SEEN_FAILURE)
        return 0;
    uint64_t gap = SAMPLE_GAP_MAX_MS;
    array_each(actor, &stage->extras)
        gap = SMALLER(gap, actor->extra->duration_ms / SAMPLES_PER_NEIGHBOUR);
    return gap - SMALLER(gap, stage->cast.symptom->duration_ms);
}

/* Whether another run of the test would end before any neighbour does. */
static bool fits_again(const struct stage *stage)
{
    uint64_t ends_ms = clock_ms() + gap_ms(stage) + stage->cast.symptom->duration_ms;
    array_each(actor, &stage->extras) {
        if (actor->started_ms && actor->started_ms + actor->extra->duration_ms < ends_ms)
            return false;
    }
    return true;
}

/* After each actor's start and end: cues the next run, closes the scene, or begins another. */
static void direct(struct stage *stage)
{
    if (stage->test.task)
        return;
    size_t present = 0, running = 0;
    array_each(actor, &stage->extras) {
        present += actor->task != NULL;
        running += actor->started_ms != 0;
    }
    if (!stage->is_closing &&
        (!wants_more(stage) || stage->has_lost_extra || !stage->cast.extra_count ||
         (stage->runs && !stage->test.cue.armed && !fits_again(stage))))
        close_scene(stage);
    if (!stage->is_closing) {
        /* A test that once hung may now end long before a neighbour's cue. With no job to cancel,
         * neither the limit nor a signal would end that wait. */
        array_each(actor, &stage->extras)
            if (stage->runs && actor->cue.armed)
                watch_after(&actor->cue, 0);
        if (stage->runs && running == stage->cast.extra_count && !stage->test.cue.armed)
            watch_after(&stage->test.cue, gap_ms(stage));
        return;
    }
    if (present)
        return;
    watch_stop(&stage->patience);
    if (!stage->runs) {
        count_void(stage, "its neighbours ended before it began");
        if (stage->cast.extra_count)
            stage->extras.items->extra->tries[stage->timing]++;
    }
    stage->is_over = !wants_more(stage);
    if (stage->is_over)
        dispatch_pause(stage->dispatch);
    else
        begin_scene(stage);
}

static void describe(void *context, struct plan_request *ret, struct arena *arena)
{
    (void)arena;
    const struct replay *job = &((const struct actor *)context)->part->job;
    *ret = (struct plan_request){ .start = job->start, .inputs = job->inputs };
}

static void on_case_began(struct actor *actor)
{
    uint64_t startup_ms = clock_ms() - actor->started_ms;
    struct symptom *symptom = actor->stage->cast.symptom;
    if (actor->extra && actor->extra->began_as_case)
        actor->extra->startup_ms = startup_ms;
    else if (!actor->extra && symptom->began_as_case && actor->part->case_count == 1)
        symptom->startup_ms = startup_ms;
    if (actor->part->case_timeout_ms)
        task_restart_clock(actor->task, actor->part->case_timeout_ms, "--timeout");
}

static ssize_t scan_output(void *context, const void *data, size_t size)
{
    struct actor *actor = context;
    const struct findings *findings = &actor->scanner.findings;
    const struct part *part = actor->part;
    bool had_begun = findings->case_begun, had_ended = findings->case_ended,
         had_matched = findings->timeout_after;
    scanner_feed(&actor->scanner, data, size);
    if (actor->stage->cast.checker)
        checker_reader_feed(actor->stage->cast.checker, data, size);
    if (part->case_count && !had_begun && findings->case_begun)
        on_case_began(actor);
    if (part->case_timeout_ms && !had_ended && findings->case_ended)
        task_restart_clock(actor->task,
                           LARGER(part->case_timeout_ms, part->test->framework->setup_timeout_ms),
                           "the limit outside cases");
    if (!had_matched && findings->timeout_after)
        task_restart_clock(actor->task, part->test->traits->ctest->timeout_after_ms,
                           "TIMEOUT_AFTER_MATCH");
    return (ssize_t)size;
}

static void give_cues(struct stage *stage)
{
    stage->has_begun = true;
    watch_stop(&stage->patience);
    if (stage->test.cue_ms)
        watch_after(&stage->test.cue, stage->test.cue_ms - 1);
    array_each(actor, &stage->extras)
        if (actor->cue_ms)
            watch_after(&actor->cue, actor->cue_ms - 1);
}

static void on_running(void *context, const struct site *site, const char *job,
                       struct task_streams *ret)
{
    (void)site, (void)job;
    struct actor *actor = context;
    struct stage *stage = actor->stage;
    actor->started_ms = clock_ms();
    scanner_init(&actor->scanner, actor->part->test);
    if (actor->part->case_count) {
        actor->scanner.reader.cases = actor->part->cases;
        actor->scanner.reader.count = actor->part->case_count;
    }
    ret->output = (struct flow_end){ .fd = -1, .write = scan_output, .context = actor };
    /* Whether a run counts is settled before it can fail, or failures would count more often. */
    if (!actor->extra)
        stage->missed_extra = stage->has_lost_extra;
    if (!stage->has_begun && !stage->is_closing)
        give_cues(stage);
    direct(stage);
}

static void stop_scanning(struct actor *actor)
{
    if (actor->started_ms)
        scanner_finish(&actor->scanner);
    if (actor->stage->cast.checker)
        checker_reader_end_run(actor->stage->cast.checker);
    actor->started_ms = 0;
}

static bool on_fault(void *context, const struct outcome *outcome)
{
    (void)outcome;
    stop_scanning(context);
    return true;
}

static enum sighting compare(const struct symptom *symptom, enum status status,
                             const Rrun__Exit *exit)
{
    struct ending ending = ending_of(exit);
    bool was_stopped = status == STATUS_TIMEOUT || status == STATUS_OOM;
    bool ends_alike =
        ending.code == symptom->ending.code && ending.signal == symptom->ending.signal;
    if (status == STATUS_PASS || status == STATUS_XFAIL)
        return SEEN_PASS;
    return status == symptom->status && (was_stopped || ends_alike || !symptom->has_ending)
               ? SEEN_FAILURE
               : SEEN_OTHER_FAILURE;
}

static void enter_run(struct stage *stage, const struct outcome *outcome)
{
    const struct actor *actor = &stage->test;
    struct verdict verdict =
        verdict_of_exit(actor->part->test, outcome->exit, &actor->scanner.findings);
    if (stage->missed_extra)
        return;
    bool is_first = !stage->runs++;
    if (verdict.status == STATUS_SKIP) {
        set_trouble(stage, "it skipped itself");
    } else if (outcome->exit->disturbed) {
        set_trouble(stage, "another job hung the device");
    } else if (!status_ran(verdict.status)) {
        count_void(stage, verdict.reason);
    } else {
        enum sighting seen = compare(stage->cast.symptom, verdict.status, outcome->exit);
        array_push(&stage->page->runs, seen);
        if (actor->part->case_count <= 1)
            stage->cast.symptom->duration_ms = outcome->exit->duration_us / 1000;
        if (is_first && stage->cast.extra_count) {
            stage->extras.items->extra->tries[stage->timing]++;
            stage->extras.items->extra->hits[stage->timing] += seen == SEEN_FAILURE;
        }
        stage->cast.on_run(stage->cast.context, stage->page, outcome);
    }
}

static void enter_checked_run(struct stage *stage, const struct outcome *outcome)
{
    const struct checker_reader *checker = stage->cast.checker;
    stage->runs++;
    if (checker_reader_complaint(checker))
        array_push(&stage->page->runs, SEEN_FAILURE);
    else if (outcome->exit->outcome != RRUN__EXIT__OUTCOME__ENDED)
        set_trouble(stage, "it ran out of time or memory");
    else if (!checker_reader_trouble(checker))
        array_push(&stage->page->runs, SEEN_PASS);
    else
        set_trouble(stage, checker_reader_trouble(checker));
}

static void on_done(void *context, const struct outcome *outcome)
{
    struct actor *actor = context;
    struct stage *stage = actor->stage;
    stop_scanning(actor);
    actor->task = NULL;
    stage->has_lost_extra |= actor->extra != NULL;
    bool cannot_start =
        outcome->kind == OUTCOME_NOT_FOUND || outcome->kind == OUTCOME_NOT_EXECUTABLE;
    if (outcome->kind == OUTCOME_CANCELLED) {
        stage->is_cancelled |= !stage->is_closing;
    } else if (cannot_start && stage->page->experiment.kind == EXPERIMENT_MIXED) {
        /* Only some of the differences may not make a program. */
        stage->runs++;
        array_push(&stage->page->runs, SEEN_OTHER_FAILURE);
    } else if (outcome->kind != OUTCOME_RAN) {
        set_trouble(stage, outcome->reason);
    } else if (actor->extra) {
        actor->extra->duration_ms = outcome->exit->duration_us / 1000;
    } else if (stage->cast.checker) {
        enter_checked_run(stage, outcome);
    } else {
        enter_run(stage, outcome);
    }
    direct(stage);
}

static void enter(void *context)
{
    static const struct task_handlers handlers = { describe, NULL, on_running, on_fault, on_done };
    struct actor *actor = context;
    struct placement placement = actor->part->job.placement;
    const char *device = actor->stage->cast.test.job.placement.device;
    if (placement.device && device)
        placement.device = device;
    actor->task = dispatch_add(actor->stage->dispatch, &placement, 0, &handlers, actor);
}

/* The timing that has brought the failure most often. The recorded one has a head start. */
static enum timing choose_timing(const struct extra *extra)
{
    enum timing best = TIMING_AS_IT_WAS;
    double best_rate = 0;
    for (enum timing timing = 0; timing < TIMING_COUNT; timing++) {
        double rate = (extra->hits[timing] + (timing == TIMING_AS_IT_WAS ? 1 : 0.4)) /
                      (extra->tries[timing] + 1);
        if (rate > best_rate) {
            best = timing;
            best_rate = rate;
        }
    }
    return best;
}

/* How long after the test's job the neighbour's is to begin; below 0 if it goes first. */
static int64_t offset_ms(const struct extra *extra, const struct symptom *symptom,
                         enum timing timing)
{
    int64_t offset = timing == TIMING_AS_IT_WAS ? extra->from_ms + (int64_t)symptom->startup_ms -
                                                      (int64_t)extra->startup_ms
                     : timing == TIMING_CENTRED
                         ? ((int64_t)symptom->duration_ms - (int64_t)extra->duration_ms) / 2
                         : 0;
    return LARGER(offset, -LEAD_MAX_MS);
}

static void set_cue(struct actor *actor, int64_t cue_ms)
{
    actor->cue_ms = (uint64_t)cue_ms;
    if (!cue_ms)
        enter(actor);
}

static void begin_scene(struct stage *stage)
{
    stage->runs = 0;
    stage->has_begun = stage->has_lost_extra = stage->is_closing = false;
    stage->timing =
        stage->cast.extra_count ? choose_timing(stage->extras.items->extra) : TIMING_AS_IT_WAS;
    /* The test is a millisecond late, so that at a tie the neighbours go first. */
    int64_t first_ms = 1;
    array_each(actor, &stage->extras)
        first_ms = SMALLER(first_ms, offset_ms(actor->extra, stage->cast.symptom, stage->timing));
    array_each(actor, &stage->extras)
        set_cue(actor, offset_ms(actor->extra, stage->cast.symptom, stage->timing) - first_ms);
    set_cue(&stage->test, 1 - first_ms);
    if (stage->cast.patience_ms)
        watch_after(&stage->patience, stage->cast.patience_ms);
}

static void actor_init(struct actor *actor, struct stage *stage, const struct part *part,
                       struct extra *extra)
{
    *actor = (struct actor){ stage, part, extra };
    watch_init_timer(&actor->cue, enter, actor);
}

struct stage *stage_start(struct dispatch *dispatch, const struct cast *cast, struct want want,
                          struct notebook *notebook)
{
    struct stage *stage = xalloc(sizeof *stage);
    *stage = (struct stage){ dispatch,
                             *cast,
                             want,
                             notebook,
                             notebook_open(notebook, want.experiment),
                             .extras = { xalloc((cast->extra_count + 1) * sizeof(struct actor)),
                                         cast->extra_count } };
    actor_init(&stage->test, stage, &stage->cast.test, NULL);
    for (size_t i = 0; i < cast->extra_count; i++)
        actor_init(&stage->extras.items[i], stage, &cast->extras[i]->part, cast->extras[i]);
    watch_init_timer(&stage->patience, on_patience_spent, stage);
    begin_scene(stage);
    return stage;
}

bool stage_is_over(const struct stage *stage)
{
    return stage->is_over;
}

bool stage_holds(const struct stage *stage, const struct placement *place)
{
    const struct placement *own = &stage->cast.test.job.placement;
    return string_is(own->host, place->host) &&
           (!own->device || !place->device || string_is(own->device, place->device));
}

size_t stage_count_slots(const struct stage *stage, const char *host)
{
    return string_is(stage->cast.test.job.placement.host, host) ? 1 + stage->cast.extra_count : 0;
}

void stage_free(struct stage *stage)
{
    watch_clear(&stage->patience);
    watch_clear(&stage->test.cue);
    array_each(actor, &stage->extras)
        watch_clear(&actor->cue);
    free(stage->extras.items);
    free(stage);
}
