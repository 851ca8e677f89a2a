#include "controller/dispatch/state.h"

#include <stdlib.h>

/* A frozen host must not hold up a Ctrl-C. */
enum {
    CANCEL_DEADLINE_MS = 3000
};

static void join_requirements(struct dispatch *dispatch)
{
    const struct strings *given = &dispatch->pool.require;
    auto_strings struct strings parts = { 0 };
    array_each(text, given)
        strings_format(&parts, strstr(*text, "||") ? "(%s)" : "%s", *text);
    dispatch->require = parts.count ? strings_join(&parts, " && ") : NULL;
}

static void on_cancel_deadline(void *context)
{
    struct dispatch *dispatch = context;
    for (size_t i = 0; i < dispatch->runner_count; i++)
        while (!TAILQ_EMPTY(&dispatch->runners[i].launches))
            launch_abandon(TAILQ_FIRST(&dispatch->runners[i].launches), "cancelled");
}

struct dispatch *dispatch_new(struct addresses *addresses, const struct pool_settings *pool,
                              struct planner *planner, const struct dispatch_settings *settings)
{
    struct dispatch *dispatch = xalloc(sizeof *dispatch);
    *dispatch = (struct dispatch){
        .addresses = *addresses, .pool = *pool, .planner = planner, .settings = *settings
    };
    schedule_init(dispatch);
    watch_init_timer(&dispatch->cancel_deadline, on_cancel_deadline, dispatch);
    *addresses = (struct addresses){ 0 };
    join_requirements(dispatch);
    dispatch->runner_count = dispatch->addresses.list.count;
    dispatch->runners = arena_new(&dispatch->arena, struct runner, dispatch->runner_count);
    for (size_t i = 0; i < dispatch->runner_count; i++)
        runner_open(&dispatch->runners[i], dispatch, &dispatch->addresses.list.items[i]);
    return dispatch;
}

void dispatch_run(struct dispatch *dispatch)
{
    dispatch->running = true;
    /* A callback of somebody else's may end the loop too. */
    do {
        schedule_soon(dispatch, NULL);
        loop_run();
    } while (dispatch->task_count);
    dispatch->running = false;
}

void dispatch_free(struct dispatch *dispatch)
{
    if (!dispatch)
        return;
    for (size_t i = 0; i < dispatch->runner_count; i++)
        runner_close(&dispatch->runners[i]);
    lanes_free(dispatch);
    watch_clear(&dispatch->pass);
    watch_clear(&dispatch->review);
    watch_clear(&dispatch->start_anyway);
    watch_clear(&dispatch->cancel_deadline);
    addresses_clear(&dispatch->addresses);
    free(dispatch->cancelled.items);
    free(dispatch->require);
    arena_clear(&dispatch->arena);
    free(dispatch);
}

struct task *dispatch_add(struct dispatch *dispatch, const struct placement *placement,
                          uint64_t expected_ms, const struct task_handlers *handlers, void *context)
{
    struct task *task = xalloc(sizeof *task);
    *task = (struct task){ .dispatch = dispatch,
                           .handlers = handlers,
                           .context = context,
                           .expected_ms = expected_ms,
                           .order = ++dispatch->last_order };
    dispatch->task_count++;
    lane_add(lane_for(dispatch, placement ? placement : &(struct placement){ .gpus = -1 }), task);
    if (dispatch->cancelling)
        task_cancel(task);
    return task;
}

void task_cancel(struct task *task)
{
    if (task->cancelled)
        return;
    task->cancelled = true;
    if (task->queued) {
        lane_remove(task);
        launches_drop_probes(task->dispatch);
        array_push(&task->dispatch->cancelled, task);
        schedule_soon(task->dispatch, NULL);
    } else if (task->launch && task->launch->runner) {
        launch_recall(task->launch, false);
    }
}

void dispatch_cancel_all(struct dispatch *dispatch)
{
    if (dispatch->cancelling)
        return;
    dispatch->cancelling = true;
    for (struct lane *lane; (lane = TAILQ_FIRST(&dispatch->waiting));)
        task_cancel(lane->heap.items[0]);
    for (size_t i = 0; i < dispatch->runner_count; i++) {
        struct launch *launch;
        TAILQ_FOREACH(launch, &dispatch->runners[i].launches, in_runner)
            task_cancel(launch->task);
    }
    watch_after(&dispatch->cancel_deadline, CANCEL_DEADLINE_MS);
    schedule_soon(dispatch, NULL);
}

/* The job may run before that is known here, and an agent drops what comes too early. */
static bool send_to_job(const struct task *task, void *message)
{
    const struct launch *launch = task->launch;
    if (!launch || !launch->runner || !launch->runner->ready || launch->ended)
        return false;
    runner_link_send(launch->runner->host, launch->id, message);
    return launch->state == LAUNCH_RUNNING;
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

size_t dispatch_host_count(const struct dispatch *dispatch)
{
    return dispatch->runner_count;
}

struct host_view dispatch_host(const struct dispatch *dispatch, size_t index)
{
    const struct runner *runner = &dispatch->runners[index];
    const struct sites *sites = &runner->standing.sites;
    bool by_device = sites->device_count && dispatch->pool.gpus != 0;
    return (struct host_view){ .name = runner->address->name,
                               .trouble = runner_trouble(runner),
                               .sites = by_device ? sites->devices : sites->host,
                               .site_count =
                                   by_device ? sites->device_count : sites->host != NULL };
}

static struct runner *runner_of(const struct dispatch *dispatch, const struct site *site)
{
    struct runner *runner = dispatch->runners;
    while (!string_is(runner->address->name, site->host))
        runner++;
    return runner;
}

void dispatch_keep_record(struct dispatch *dispatch, const struct site *site, const char *job)
{
    const struct runner *runner = runner_of(dispatch, site);
    Rrun__RecordRequest request = RRUN__RECORD_REQUEST__INIT;
    request.kind = RRUN__RECORD_REQUEST__KIND__KEEP;
    request.job = bytes_of(job);
    if (runner->ready)
        runner_link_send(runner->host, 0, &request);
}

void dispatch_ban(struct dispatch *dispatch, const struct site *site, const char *reason)
{
    struct runner *runner = runner_of(dispatch, site);
    struct standing *standing = &runner->standing;
    standing->host_banned |= !site->device;
    standing->banned |= sites_find(&standing->sites, site->device);
    free(runner->ban_reason);
    runner->ban_reason = xformat("%s: %s", site->host, reason);
    runner_on_standing_changed(runner);
    struct launch *launch;
    TAILQ_FOREACH(launch, &runner->launches, in_runner)
        if (launch->state != LAUNCH_RUNNING &&
            (standing->host_banned || (launch->fit.devices & standing->banned)))
            launch_recall(launch, true);
}
