/* Takes each task from the queue through its jobs to its one end. Which task goes where, and when
 * one is given up for want of a runner, is decided above. */
#pragma once

#include "controller/dispatch/queue.h"
#include "controller/dispatch/retry.h"
#include "controller/dispatch/runner.h"
#include "controller/dispatch/task.h"

/* All of it outlives the tasks. */
struct tasks_setup {
    struct queue *queue;
    const struct runners *runners;
    struct planner *planner;
    const struct dispatch_policy *policy;
    loop_callback *on_changed; /* the queue has changed, or the last task has ended */
    loop_callback *on_planned;
    void *context;
};

struct tasks *tasks_new(const struct tasks_setup *setup);
/* None may be on a runner. Their owners hear nothing. */
void tasks_free(struct tasks *tasks);
struct task *tasks_add(struct tasks *tasks, struct lane *lane, uint64_t expected_ms,
                       const struct task_handlers *handlers, void *context);
size_t tasks_count(const struct tasks *tasks);
/* Also those that are added later. Its time does not grow with the queue. */
void tasks_cancel_all(struct tasks *tasks);
bool tasks_are_cancelled(const struct tasks *tasks);

/* A hold ends the turn at once, and lets none begin. */
void tasks_hold(struct tasks *tasks, bool is_held);
bool tasks_are_held(const struct tasks *tasks);

/* Waiting tasks can end by the million, so only so many do in one turn of the loop. This begins
 * such a turn, with those that were cancelled. */
void tasks_begin_turn(struct tasks *tasks);
bool tasks_turn_is_over(const struct tasks *tasks);
/* Whether waiting tasks may be planned, sent or given up just now. */
bool tasks_may_go_on(const struct tasks *tasks);

/* NULL if the lane is empty or NULL. */
struct task *task_first_in(const struct lane *lane);
const struct queue_entry *task_entry(const struct task *task);
const struct setbacks *task_setbacks(const struct task *task);

enum task_readiness {
    TASK_READY,
    TASK_BEING_PLANNED, /* `on_planned` follows */
    TASK_GONE           /* it could not be planned, or was cancelled */
};

/* These are for a task that waits. It stays in the queue while it is planned, and while probes ask
 * for its turn. */
enum task_readiness task_prepare(struct task *task);
void task_send(struct task *task, struct jobs *jobs, struct fit fit);
void task_probe(struct task *task, struct jobs *jobs, struct fit fit);
bool task_is_probing(const struct task *task, const struct jobs *jobs);
void task_give_up(struct task *task, enum outcome_kind kind, const char *reason);

/* For a task that waits on one runner while another is idle. */
bool task_may_move(const struct task *task);
void task_move(struct task *task);
