/* Which task goes to which runner. Each runner is given twice what it can run, so that it never
 * waits for a round trip, and one that runs dry takes back what waits at another. */
#include "controller/dispatch/state.h"
#include "controller/links/ssh/ssh.h"

/* A task that two busy runners kept handing each other would never reach the head of a queue. */
enum {
    MOVES_MAX = 2
};

enum {
    QUESTION_RETRY_MS = 100
};

enum depth {
    DEPTH_RUNNING = 1,
    DEPTH_AHEAD = 2
};

static bool has_room(const struct runner *runner, const struct lane *lane, struct fit fit,
                     enum depth depth)
{
    if (fit.kind != FIT_NOW || runner->resting)
        return false;
    unsigned load = 0;
    const struct launch *launch;
    TAILQ_FOREACH(launch, &runner->launches, in_runner) {
        /* Kept apart, so that a second loss points at one of them. */
        if (lane->suspects && launch->task->lane->suspects)
            return false;
        if (depth == DEPTH_RUNNING && launch->state == LAUNCH_WAITING &&
            (launch->fit.devices & fit.devices) == fit.devices)
            return false;
        if (!fit.gpus || (launch->fit.gpus && !(launch->fit.devices & ~fit.devices)))
            load += launch->fit.weight;
    }
    return load < fit.capacity * depth;
}

/* How many launches -j allows at once. Runners that cannot exceed it between them need no limit,
 * and can then be sent tasks ahead. */
static size_t launch_limit(const struct dispatch *dispatch)
{
    size_t jobs = dispatch->pool.jobs, slots = 0;
    for (size_t i = 0; jobs && i < dispatch->runner_count && slots <= jobs; i++) {
        const struct site *host = dispatch->runners[i].standing.sites.host;
        slots += host ? host->shares : jobs + 1;
    }
    return slots > jobs ? jobs : SIZE_MAX;
}

static bool send_one(struct runner *runner, enum depth depth)
{
    struct lane *lane, *best = NULL;
    TAILQ_FOREACH(lane, &runner->dispatch->waiting, in_waiting)
        if ((!best || task_goes_before(lane->heap.items[0], best->heap.items[0])) &&
            has_room(runner, lane, lane_fit(lane, runner), depth))
            best = lane;
    if (!best)
        return false;
    struct task *task = best->heap.items[0];
    lane_remove(task);
    struct launch *launch = launch_plan(task);
    if (launch)
        launch_send(launch, runner, lane_fit(best, runner));
    return true;
}

static void take_back_for(struct runner *idle)
{
    struct dispatch *dispatch = idle->dispatch;
    struct launch *best = NULL, *launch;
    for (struct runner *other = dispatch->runners;
         other < dispatch->runners + dispatch->runner_count; other++) {
        TAILQ_FOREACH(launch, &other->launches, in_runner) {
            struct task *task = launch->task;
            if (other == idle || launch->state != LAUNCH_WAITING || launch->recalled ||
                task->moves >= MOVES_MAX)
                continue;
            if ((!best || task_goes_before(task, best->task)) &&
                has_room(idle, task->lane, lane_fit(task->lane, idle), DEPTH_RUNNING))
                best = launch;
        }
    }
    if (best) {
        best->task->moves++;
        launch_recall(best, true);
    }
}

static bool is_underused(const struct runner *runner)
{
    unsigned count = 0;
    const struct launch *launch;
    TAILQ_FOREACH(launch, &runner->launches, in_runner)
        count++;
    return runner->ready && count < runner->standing.sites.host->shares;
}

static void fill(struct dispatch *dispatch, struct runner **runners, size_t count)
{
    size_t limit = launch_limit(dispatch);
    for (enum depth depth = DEPTH_RUNNING; depth <= DEPTH_AHEAD; depth++) {
        for (bool any = true; any;) {
            any = false;
            for (size_t i = 0; i < count && dispatch->launch_count < limit; i++)
                any |= send_one(runners[i], depth);
        }
    }
    for (size_t i = 0; i < count && dispatch->runner_count > 1; i++)
        if (is_underused(runners[i]))
            take_back_for(runners[i]);
}

void schedule_on_probe(struct launch *probe, bool is_free)
{
    struct task *task = probe->task;
    struct runner *runner = probe->runner;
    struct fit fit = probe->fit;
    /* If the probe failed, the job itself finds out why. */
    task->launch->plan.start.in_place_of = is_free ? probe->id : 0;
    launch_free(probe);
    launches_drop_probes(task->dispatch);
    lane_remove(task);
    launch_send(task->launch, runner, fit);
}

/* One program should have the first share to come free, without sending its files everywhere. */
static void offer_single(struct dispatch *dispatch, struct task *task)
{
    size_t candidates = 0;
    for (size_t i = 0; i < dispatch->runner_count; i++)
        candidates += !dispatch->runners[i].tried ||
                      lane_fit(task->lane, &dispatch->runners[i]).kind == FIT_NOW;
    for (struct runner *runner = dispatch->runners;
         runner < dispatch->runners + dispatch->runner_count; runner++) {
        struct fit fit = lane_fit(task->lane, runner);
        if (fit.kind != FIT_NOW || runner->resting || !TAILQ_EMPTY(&runner->launches))
            continue;
        if (candidates > 1) {
            launch_send_probe(task, runner, fit);
        } else {
            launches_drop_probes(dispatch);
            lane_remove(task);
            launch_send(task->launch, runner, fit);
        }
    }
}

static void hand_out(struct dispatch *dispatch, bool to_all)
{
    auto_free struct runner **runners = xalloc(dispatch->runner_count * sizeof(struct runner *));
    size_t count = 0;
    for (; to_all && count < dispatch->runner_count; count++)
        runners[count] = &dispatch->runners[count];
    for (struct runner *runner; (runner = TAILQ_FIRST(&dispatch->changed));
         runner->changed = false) {
        TAILQ_REMOVE(&dispatch->changed, runner, in_changed);
        if (!to_all)
            runners[count++] = runner;
    }
    struct lane *lane = TAILQ_FIRST(&dispatch->waiting);
    /* A passphrase that is being typed for one host must not reach a program on another. */
    if (dispatch->settings.single && lane && ssh_question_is_open())
        watch_after(&dispatch->start_anyway, QUESTION_RETRY_MS);
    else if (!dispatch->settings.single && dispatch->may_start)
        fill(dispatch, runners, count);
    else if (dispatch->settings.single && lane && launch_plan(lane->heap.items[0]))
        offer_single(dispatch, lane->heap.items[0]);
}

static void tell_if_all_answered(struct dispatch *dispatch)
{
    for (size_t i = 0; !dispatch->told_answered && i < dispatch->runner_count; i++)
        if (!dispatch->runners[i].tried)
            return;
    bool is_news = !dispatch->told_answered;
    dispatch->told_answered = dispatch->may_start = true;
    if (is_news && dispatch->settings.on_answered)
        dispatch->settings.on_answered(dispatch->settings.context);
}

static void run_pass(void *context)
{
    struct dispatch *dispatch = context;
    if (!dispatch->running)
        return;
    tell_if_all_answered(dispatch);
    for (size_t i = 0; i < dispatch->cancelled.count; i++)
        settle_task(dispatch->cancelled.items[i], OUTCOME_CANCELLED, "cancelled");
    dispatch->cancelled.count = 0;

    bool all = dispatch->all_changed;
    dispatch->all_changed = false;
    hand_out(dispatch, all || dispatch->pool.jobs);
    if (all)
        stranded_review(dispatch);
    if (!dispatch->task_count &&
        (dispatch->told_answered || dispatch->cancelling || !dispatch->settings.on_answered))
        loop_quit();
}

void schedule_soon(struct dispatch *dispatch, struct runner *runner)
{
    if (runner && !runner->changed) {
        runner->changed = true;
        TAILQ_INSERT_TAIL(&dispatch->changed, runner, in_changed);
    }
    dispatch->all_changed |= !runner;
    watch_soon(&dispatch->pass);
}

static void on_review_due(void *context)
{
    schedule_soon(context, NULL);
}

static void on_grace_over(void *context)
{
    struct dispatch *dispatch = context;
    dispatch->may_start = true;
    schedule_soon(dispatch, NULL);
}

void schedule_init(struct dispatch *dispatch)
{
    TAILQ_INIT(&dispatch->waiting);
    TAILQ_INIT(&dispatch->changed);
    watch_init_timer(&dispatch->pass, run_pass, dispatch);
    watch_init_timer(&dispatch->review, on_review_due, dispatch);
    watch_init_timer(&dispatch->start_anyway, on_grace_over, dispatch);
}
