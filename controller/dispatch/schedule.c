#include "controller/dispatch/schedule.h"

#include <stdlib.h>

enum demand {
    DEMAND_NONE,   /* it has no room, or nothing fits */
    DEMAND_MARKED, /* it may take more */
    DEMAND_HELD,   /* it has room for a task that is being planned */
};

struct scheduler {
    struct queue *queue;
    struct tasks *tasks;
    const struct runners *runners;
    const struct dispatch_policy *policy;
    size_t jobs_max;
    enum demand *demands; /* by runner */
    size_t next_runner;   /* runners take turns, and a wait for a plan does not restart them */
};

struct scheduler *scheduler_new(struct queue *queue, struct tasks *tasks,
                                const struct runners *runners, const struct dispatch_policy *policy,
                                size_t jobs_max)
{
    struct scheduler *scheduler = xalloc(sizeof *scheduler);
    *scheduler =
        (struct scheduler){ queue,  tasks,    runners,
                            policy, jobs_max, xalloc(runners->count * sizeof(enum demand)) };
    return scheduler;
}

void scheduler_free(struct scheduler *scheduler)
{
    free(scheduler->demands);
    free(scheduler);
}

void scheduler_mark(struct scheduler *scheduler, size_t runner_index)
{
    scheduler->demands[runner_index] = DEMAND_MARKED;
}

void scheduler_mark_all(struct scheduler *scheduler)
{
    for (size_t i = 0; i < scheduler->runners->count; i++)
        scheduler_mark(scheduler, i);
}

void scheduler_plan_ahead(struct scheduler *scheduler)
{
    struct lane *lane = scheduler->policy->probes ? queue_next_lane(scheduler->queue, NULL) : NULL;
    while (lane && tasks_may_go_on(scheduler->tasks))
        lane = queue_next_lane(scheduler->queue,
                               task_prepare(task_first_in(lane)) == TASK_GONE ? NULL : lane);
}

static bool has_room(const struct runner *runner, struct lane *lane, enum job_depth depth)
{
    struct fit fit = lane_fit(lane, runner_standing(runner));
    return fit.kind == FIT_NOW && runner_takes_jobs(runner) &&
           jobs_have_room(runner_jobs(runner), fit, lane_has_suspects(lane), depth);
}

/* How many more jobs -j allows. Runners that cannot exceed it between them need no limit, and can
 * then be sent jobs ahead. */
static size_t jobs_allowed(const struct scheduler *scheduler)
{
    size_t limit = scheduler->jobs_max, slots = 0, sent = 0;
    for (size_t i = 0; limit && i < scheduler->runners->count; i++) {
        const struct runner *runner = scheduler->runners->items[i];
        const struct site *host = runner_standing(runner)->sites.host;
        slots += host ? host->shares : limit + 1;
        sent += runner_jobs(runner) ? jobs_count(runner_jobs(runner)) : 0;
    }
    return slots > limit ? limit - SMALLER(sent, limit) : SIZE_MAX;
}

/* A probe costs a round trip, which is wasted if only one runner can take the task. */
static bool is_worth_probing(const struct scheduler *scheduler, struct lane *lane)
{
    size_t candidates = 0;
    array_each(runner, scheduler->runners)
        candidates +=
            !runner_was_tried(*runner) || lane_fit(lane, runner_standing(*runner)).kind == FIT_NOW;
    return candidates > 1;
}

/* Offers the runner the longest task that it has room for. A shorter one does not overtake that
 * while it is being planned. Counts a job off `allowed`. */
static enum demand offer_next(struct scheduler *scheduler, const struct runner *runner,
                              enum job_depth depth, size_t *allowed)
{
    struct lane *best = NULL;
    for (struct lane *lane = NULL; (lane = queue_next_lane(scheduler->queue, lane));)
        if ((!best || queue_goes_before(lane_first(lane), lane_first(best))) &&
            !lane_is_over_quota(lane) && has_room(runner, lane, depth))
            best = lane;
    if (!best)
        return DEMAND_NONE;
    struct task *task = task_first_in(best);
    enum task_readiness readiness = task_prepare(task);
    if (readiness != TASK_READY)
        return readiness == TASK_GONE ? DEMAND_MARKED : DEMAND_HELD;
    struct jobs *jobs = runner_jobs(runner);
    struct fit fit = lane_fit(best, runner_standing(runner));
    if (task_is_probing(task, jobs))
        return DEMAND_NONE;
    if (scheduler->policy->probes && is_worth_probing(scheduler, best)) {
        task_probe(task, jobs, fit);
        return DEMAND_NONE;
    }
    task_send(task, jobs, fit);
    --*allowed;
    scheduler->next_runner = runner_standing(runner)->index + 1;
    return DEMAND_MARKED;
}

static void take_back_for(const struct scheduler *scheduler, const struct runner *idle)
{
    struct task *best = NULL;
    array_each(other, scheduler->runners) {
        const struct jobs *jobs = *other == idle ? NULL : runner_jobs(*other);
        for (struct job *job = NULL; jobs && (job = jobs_next_waiting(jobs, job));) {
            struct task *task = job_owner(job);
            if (task_may_move(task) &&
                (!best || queue_goes_before(task_entry(task), task_entry(best))) &&
                has_room(idle, task_entry(task)->lane, DEPTH_RUNNING))
                best = task;
        }
    }
    if (best)
        task_move(best);
}

static bool is_underused(const struct runner *runner)
{
    return runner_jobs(runner) &&
           jobs_count(runner_jobs(runner)) < runner_standing(runner)->sites.host->shares;
}

/* Deals one task to each of the runners in turn, until none takes another. */
static void deal(struct scheduler *scheduler, enum job_depth depth, size_t *allowed)
{
    size_t count = scheduler->runners->count;
    for (size_t i = scheduler->next_runner, passed = 0;
         passed < count && *allowed && tasks_may_go_on(scheduler->tasks); i++) {
        enum demand *demand = &scheduler->demands[i % count];
        enum demand now =
            *demand ? offer_next(scheduler, scheduler->runners->items[i % count], depth, allowed)
                    : DEMAND_NONE;
        passed = now == DEMAND_MARKED ? 0 : passed + 1;
        if (now == DEMAND_HELD)
            *demand = now;
    }
}

void scheduler_fill(struct scheduler *scheduler)
{
    const struct runners *runners = scheduler->runners;
    /* Under -j, a job that ends on one runner makes room on all. */
    for (size_t i = 0; i < runners->count; i++)
        if (scheduler->demands[i] || scheduler->jobs_max)
            scheduler_mark(scheduler, i);
    size_t allowed = jobs_allowed(scheduler);
    deal(scheduler, DEPTH_RUNNING, &allowed);
    deal(scheduler, DEPTH_AHEAD, &allowed);

    bool any_held = false;
    for (size_t i = 0; i < runners->count; i++) {
        any_held |= scheduler->demands[i] == DEMAND_HELD;
        if (scheduler->demands[i] != DEMAND_MARKED)
            continue;
        scheduler->demands[i] = DEMAND_NONE;
        if (!scheduler->policy->probes && tasks_may_go_on(scheduler->tasks) &&
            is_underused(runners->items[i]))
            take_back_for(scheduler, runners->items[i]);
    }
    if (!any_held)
        scheduler->next_runner = 0;
}
