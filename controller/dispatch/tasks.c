#include "controller/dispatch/tasks.h"

#include <stdlib.h>

enum {
    ENDS_PER_TURN_MAX = 500,
    /* A task that two busy runners kept handing each other would never get its turn. */
    MOVES_MAX = 2
};

struct task {
    struct queue_entry entry; /* first, for task_first_in() */
    struct tasks *tasks;
    struct job *job; /* from when it is planned */
    const struct task_handlers *handlers;
    void *context;
    struct setbacks setbacks;
    uint32_t gpu_before_mib;
    uint8_t moves;
    bool is_cancelled, is_measured;
};

struct tasks {
    struct tasks_setup setup;
    size_t count;
    bool all_cancelled, is_held;
    ARRAY(struct task *)
    cancelled; /* taken from the queue; those from `next_cancelled` are to end */
    size_t next_cancelled;
    unsigned ends_in_turn;
};

static void tell_changed(const struct tasks *tasks)
{
    tasks->setup.on_changed(tasks->setup.context);
}

static bool is_cancelled(const struct task *task)
{
    return task->is_cancelled || task->tasks->all_cancelled;
}

static void task_free(struct task *task)
{
    job_free(task->job);
    free(task->setbacks.reason);
    free(task);
}

static void finish(struct task *task, struct outcome outcome, enum outcome_kind kind)
{
    struct tasks *tasks = task->tasks;
    outcome.kind = kind;
    if (kind == OUTCOME_CANCELLED)
        outcome.reason = "cancelled";
    task->is_cancelled = true; /* so that the handler cannot cancel it */
    task->handlers->on_done(task->context, &outcome);
    task_free(task);
    if (--tasks->count == 0)
        tell_changed(tasks);
}

void task_give_up(struct task *task, enum outcome_kind kind, const char *reason)
{
    static const struct strings no_notes;
    queue_remove(&task->entry);
    task->tasks->ends_in_turn++;
    if (task->job) /* a runner may be waiting for its plan or its probe */
        tell_changed(task->tasks);
    finish(task, (struct outcome){ .reason = reason, .devices = "", .notes = &no_notes }, kind);
}

static void queue_again(struct task *task, struct outcome outcome, struct lane *lane)
{
    if (is_cancelled(task)) {
        finish(task, outcome, OUTCOME_CANCELLED);
        return;
    }
    if (outcome.reason) {
        free(task->setbacks.reason);
        task->setbacks.reason = xstrdup(outcome.reason);
    }
    job_free(task->job);
    task->job = NULL;
    lane_add(lane, &task->entry);
    tell_changed(task->tasks);
}

static void on_fault(struct task *task, const struct job_report *report, struct outcome outcome,
                     enum job_end end)
{
    const struct tasks_setup *setup = &task->tasks->setup;
    struct lane *lane = task->entry.lane;
    bool fails_anyway = false;
    if (end == END_INPUT_CHANGED) {
        planner_refresh(setup->planner);
    } else if (end == END_LINK_LOST && report->state >= JOB_STARTING) {
        lane = lane_of_suspects(lane);
    } else if (end == END_UNSERVED) {
        fails_anyway = task->setbacks.was_refused = true;
        lane = lane_without(lane, report->runner_index, false);
    } else if (end == END_RUNNER_FAULT) {
        fails_anyway =
            !runner_on_fault(setup->runners->items[report->runner_index], outcome.reason);
        lane = lane_without(lane, report->runner_index, true);
    }
    outcome.kind = OUTCOME_LOST;
    bool may_retry = task->handlers->on_fault(task->context, &outcome) && !report->changed_files;
    enum retry_limit limit =
        retry_count_fault(&task->setbacks, report, fails_anyway, setup->policy->faults_max);
    if (limit == LIMIT_LINKS_LOST)
        outcome.reason = arena_format(
            job_arena(task->job),
            "%s\nthat is the second host to go down while it ran, so it is not given a third",
            outcome.reason);
    if (is_cancelled(task) || (may_retry && limit == LIMIT_NONE))
        queue_again(task, outcome, lane);
    else
        finish(task, outcome, OUTCOME_LOST);
}

static bool would_get_gpu(struct lane *lane, const struct runners *runners)
{
    array_each(runner, runners) {
        const struct standing *standing = runner_standing(*runner);
        if (standing->sites.device_count && lane_fit(lane, standing).kind != FIT_NEVER)
            return true;
    }
    return false;
}

static void on_ended(void *owner, const struct job_report *report)
{
    struct task *task = owner;
    struct lane *lane = task->entry.lane;
    struct runner *runner = task->tasks->setup.runners->items[report->runner_index];
    const struct standing *standing = runner_standing(runner);
    enum job_end end = retry_classify(report, is_cancelled(task), lane_fit(lane, standing));
    struct outcome outcome = report->outcome, named = outcome;
    if (lane_return_quota(lane))
        tell_changed(task->tasks);
    if (end != END_RAN)
        named.reason = arena_format(job_arena(task->job), "%s: %s", standing->name,
                                    outcome.reason ? outcome.reason : "it gave no reason");
    switch (end) {
    case END_RAN:
        runner_on_success(runner);
        outcome.missed_gpu = !report->fit.gpus && lane_placement(lane)->gpus < 0 &&
                             would_get_gpu(lane, task->tasks->setup.runners);
        finish(task, outcome, OUTCOME_RAN);
        break;
    case END_NOT_FOUND:
    case END_NOT_EXECUTABLE:
        finish(task, outcome, end == END_NOT_FOUND ? OUTCOME_NOT_FOUND : OUTCOME_NOT_EXECUTABLE);
        break;
    case END_CANCELLED_THERE:
        finish(task, named, OUTCOME_LOST);
        break;
    case END_CANCELLED:
    case END_HANDED_BACK:
        queue_again(task, outcome, lane);
        break;
    case END_REFUSED:
    case END_PIN_CONFLICT:
        task->setbacks.has_pin_conflict |= end == END_PIN_CONFLICT;
        task->setbacks.was_refused |= end == END_REFUSED;
        queue_again(task, named, lane_without(lane, report->runner_index, false));
        break;
    default:
        on_fault(task, report, end == END_RUNNER_FAULT || end == END_UNSERVED ? named : outcome,
                 end);
    }
}

static void on_planned(void *owner)
{
    const struct tasks_setup *setup = &((struct task *)owner)->tasks->setup;
    setup->on_planned(setup->context);
}

static void on_waiting(void *owner, const char *host)
{
    struct task *task = owner;
    if (task->handlers->on_waiting)
        task->handlers->on_waiting(task->context, host);
    /* With nothing left to hand out, a runner that is idle may want this one. */
    if (!queue_next_lane(task->tasks->setup.queue, NULL))
        tell_changed(task->tasks);
}

static bool on_turn(void *owner)
{
    struct task *task = owner;
    if (is_cancelled(task))
        return false;
    queue_remove(&task->entry);
    tell_changed(task->tasks);
    return true;
}

static void on_running(void *owner, const struct outcome *so_far, struct task_streams *ret)
{
    struct task *task = owner;
    task->handlers->on_running(task->context, so_far->site, so_far->job, ret);
}

enum task_readiness task_prepare(struct task *task)
{
    static const struct job_handlers handlers = { on_planned, on_waiting, on_turn, on_running,
                                                  on_ended };
    if (!task->job) {
        const struct lane *lane = task->entry.lane;
        /* Suspects are kept apart so that a second loss points at one of them. */
        task->job = job_new(lane_placement(lane), lane_has_suspects(lane), &handlers, task);
        if (task->is_measured)
            job_measure(task->job, (uint64_t)task->gpu_before_mib << 20);
        struct plan_request request = { 0 };
        task->handlers->describe(task->context, &request, job_arena(task->job));
        request.gpus = (unsigned)LARGER(lane_placement(lane)->gpus, 0);
        job_plan(task->job, task->tasks->setup.planner, &request);
    }
    if (is_cancelled(task))
        return TASK_GONE;
    const struct plan *plan = job_planned(task->job);
    if (!plan || !plan->error)
        return plan ? TASK_READY : TASK_BEING_PLANNED;
    task_give_up(task,
                 plan->outcome == RRUN__EXIT__OUTCOME__NOT_FOUND        ? OUTCOME_NOT_FOUND
                 : plan->outcome == RRUN__EXIT__OUTCOME__NOT_EXECUTABLE ? OUTCOME_NOT_EXECUTABLE
                 : plan->outcome == RRUN__EXIT__OUTCOME__PIN_CONFLICT   ? OUTCOME_PIN_CONFLICT
                                                                        : OUTCOME_LOST,
                 plan->error);
    return TASK_GONE;
}

void task_send(struct task *task, struct jobs *jobs, struct fit fit)
{
    queue_remove(&task->entry);
    lane_take_quota(task->entry.lane);
    job_send(task->job, jobs, fit);
}

void task_probe(struct task *task, struct jobs *jobs, struct fit fit)
{
    job_probe(task->job, jobs, fit);
}

bool task_is_probing(const struct task *task, const struct jobs *jobs)
{
    return job_is_probing(task->job, jobs);
}

bool task_may_move(const struct task *task)
{
    return task->moves < MOVES_MAX;
}

void task_move(struct task *task)
{
    task->moves++;
    job_recall(task->job, true);
}

struct task *task_first_in(const struct lane *lane)
{
    return lane ? (struct task *)lane_first(lane) : NULL;
}

const struct queue_entry *task_entry(const struct task *task)
{
    return &task->entry;
}

const struct setbacks *task_setbacks(const struct task *task)
{
    return &task->setbacks;
}

void task_measure(struct task *task, uint64_t before_bytes)
{
    task->is_measured = true;
    task->gpu_before_mib =
        before_bytes ? (uint32_t)SMALLER(((before_bytes - 1) >> 20) + 1, UINT32_MAX) : 0;
}

void task_cancel(struct task *task)
{
    if (is_cancelled(task))
        return;
    task->is_cancelled = true;
    if (task->entry.is_queued) {
        queue_remove(&task->entry);
        array_push(&task->tasks->cancelled, task);
        tell_changed(task->tasks);
    } else {
        job_recall(task->job, false);
    }
}

const char *task_name_partners(struct task *task, const pid_t *pids, size_t count)
{
    return task->job ? job_name_partners(task->job, pids, count) : NULL;
}

static bool send_to_job(const struct task *task, void *message)
{
    return task->job && job_tell(task->job, message);
}

bool task_signal(struct task *task, int signal_number, bool to_group)
{
    Rrun__Signal signal = RRUN__SIGNAL__INIT;
    signal.number = (uint32_t)signal_number;
    signal.to_group = to_group;
    return send_to_job(task, &signal);
}

void task_resize(struct task *task, unsigned rows, unsigned columns)
{
    Rrun__Resize resize = RRUN__RESIZE__INIT;
    resize.rows = rows;
    resize.columns = columns;
    send_to_job(task, &resize);
}

void task_restart_clock(struct task *task, uint64_t timeout_ms, const char *name)
{
    Rrun__Deadline deadline = RRUN__DEADLINE__INIT;
    deadline.timeout_ms = timeout_ms;
    deadline.name = bytes_of(name);
    send_to_job(task, &deadline);
}

struct tasks *tasks_new(const struct tasks_setup *setup)
{
    struct tasks *tasks = xalloc(sizeof *tasks);
    tasks->setup = *setup;
    return tasks;
}

struct task *tasks_add(struct tasks *tasks, struct lane *lane, uint64_t expected_ms,
                       const struct task_handlers *handlers, void *context)
{
    struct task *task = xalloc(sizeof *task);
    *task = (struct task){ .tasks = tasks, .handlers = handlers, .context = context };
    tasks->count++;
    lane_add_new(lane, &task->entry, expected_ms);
    tell_changed(tasks);
    return task;
}

size_t tasks_count(const struct tasks *tasks)
{
    return tasks->count;
}

void tasks_cancel_all(struct tasks *tasks)
{
    tasks->all_cancelled = true;
    array_each(runner, tasks->setup.runners)
        if (runner_jobs(*runner))
            jobs_kill_all(runner_jobs(*runner));
    tell_changed(tasks);
}

bool tasks_are_cancelled(const struct tasks *tasks)
{
    return tasks->all_cancelled;
}

void tasks_hold(struct tasks *tasks, bool is_held)
{
    tasks->is_held = is_held;
}

bool tasks_are_held(const struct tasks *tasks)
{
    return tasks->is_held;
}

/* Gives one that is cancelled and on no runner, or NULL. */
static struct task *take_cancelled(struct tasks *tasks)
{
    if (tasks->next_cancelled < tasks->cancelled.count)
        return tasks->cancelled.items[tasks->next_cancelled++];
    tasks->next_cancelled = tasks->cancelled.count = 0;
    struct task *task =
        tasks->all_cancelled ? task_first_in(queue_next_lane(tasks->setup.queue, NULL)) : NULL;
    if (task)
        queue_remove(&task->entry);
    return task;
}

void tasks_begin_turn(struct tasks *tasks)
{
    tasks->ends_in_turn = 0;
    for (struct task *task; !tasks_turn_is_over(tasks) && (task = take_cancelled(tasks));)
        task_give_up(task, OUTCOME_CANCELLED, NULL);
}

bool tasks_turn_is_over(const struct tasks *tasks)
{
    return tasks->is_held || tasks->ends_in_turn >= ENDS_PER_TURN_MAX;
}

bool tasks_may_go_on(const struct tasks *tasks)
{
    return !tasks->all_cancelled && !tasks_turn_is_over(tasks);
}

void tasks_free(struct tasks *tasks)
{
    tasks->all_cancelled = true;
    for (struct task *task; (task = take_cancelled(tasks));)
        task_free(task);
    free(tasks->cancelled.items);
    free(tasks);
}
