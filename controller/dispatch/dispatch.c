/* Wires the modules together, and runs a pass over them whenever something has changed. */
#include "controller/dispatch/dispatch.h"

#include "base/clock.h"
#include "base/log.h"
#include "controller/dispatch/schedule.h"
#include "controller/dispatch/stranded.h"
#include "controller/links/ssh/ssh.h"

#include <stdlib.h>

enum {
    CANCEL_DEADLINE_MS = 3000, /* a frozen runner must not hold up a Ctrl-C */
    OTHERS_GRACE_MS = 300,     /* the first runner to answer should not take all of a small suite */
    QUESTION_RETRY_MS = 100,
};

const struct dispatch_policy dispatch_for_program = { .probes = true,
                                                      .starts_at_once = true,
                                                      .shares_terminal = true,
                                                      .skips_absent_runners = true,
                                                      .hides_notices = true,
                                                      .faults_max = 3 };

struct dispatch {
    struct pool_settings pool;
    struct dispatch_settings settings;
    struct addresses addresses;
    struct runner_setup runner_setup;
    const struct call_layers *layers;
    struct runners runners;
    struct queue *queue;
    struct tasks *tasks;
    struct scheduler *scheduler;

    bool is_running, all_answered, is_pausing;
    bool all_changed;       /* the next pass looks at every runner and lane */
    uint64_t grace_ends_ms; /* 0 until a runner has answered */
    uint64_t review_ms;     /* when `review` is due, while it is armed */
    struct watch pass, review, cancel_deadline;
};

static void pass_soon(void *context)
{
    watch_soon(&((struct dispatch *)context)->pass);
}

static void on_changed(void *context)
{
    ((struct dispatch *)context)->all_changed = true;
    pass_soon(context);
}

static void on_room(void *context, size_t runner_index)
{
    scheduler_mark(((struct dispatch *)context)->scheduler, runner_index);
    pass_soon(context);
}

static void on_notice(void *context, const char *text)
{
    const struct dispatch *dispatch = context;
    const struct dispatch_settings *settings = &dispatch->settings;
    if (settings->on_notice)
        settings->on_notice(settings->context, text);
    else if (settings->policy.hides_notices ? dispatch->pool.verbose : !dispatch->pool.quiet)
        say("%s", text);
}

static void on_choosing(void *context)
{
    const struct dispatch_settings *settings = &((struct dispatch *)context)->settings;
    if (settings->on_choosing)
        settings->on_choosing(settings->context);
}

/* Has a full pass run by then at the latest. */
static void review_at(struct dispatch *dispatch, uint64_t time_ms)
{
    if (time_ms == UINT64_MAX || (dispatch->review.armed && dispatch->review_ms <= time_ms))
        return;
    uint64_t now_ms = clock_ms();
    dispatch->review_ms = time_ms;
    watch_after(&dispatch->review, time_ms > now_ms ? time_ms - now_ms + 1 : 0);
}

static void note_answers(struct dispatch *dispatch)
{
    if (dispatch->all_answered)
        return;
    if (!dispatch->grace_ends_ms && runners_any_answered(&dispatch->runners))
        dispatch->grace_ends_ms = clock_ms() + OTHERS_GRACE_MS;
    array_each(runner, &dispatch->runners)
        if (!runner_was_tried(*runner))
            return;
    dispatch->all_answered = true;
    if (dispatch->settings.on_answered)
        dispatch->settings.on_answered(dispatch->settings.context);
}

/* If not, it sees to another pass. */
static bool may_send(struct dispatch *dispatch)
{
    const struct dispatch_policy *policy = &dispatch->settings.policy;
    if (!dispatch->all_answered && !dispatch->grace_ends_ms)
        return false;
    if (!dispatch->all_answered && !policy->starts_at_once &&
        clock_ms() < dispatch->grace_ends_ms) {
        review_at(dispatch, dispatch->grace_ends_ms);
        return false;
    }
    /* A passphrase that is being typed for one host must not reach a program on another. */
    if (policy->shares_terminal && queue_next_lane(dispatch->queue, NULL) &&
        ssh_question_is_open()) {
        review_at(dispatch, clock_ms() + QUESTION_RETRY_MS);
        return false;
    }
    return true;
}

static void move_waiting_tasks(struct dispatch *dispatch)
{
    tasks_begin_turn(dispatch->tasks);
    bool all_changed = dispatch->all_changed;
    dispatch->all_changed = false;
    if (all_changed)
        scheduler_mark_all(dispatch->scheduler);
    scheduler_plan_ahead(dispatch->scheduler);
    if (may_send(dispatch)) {
        if (queue_next_lane(dispatch->queue, NULL))
            on_choosing(dispatch);
        scheduler_fill(dispatch->scheduler);
    }
    if (all_changed)
        review_at(dispatch, stranded_review(dispatch->queue, dispatch->tasks, &dispatch->runners,
                                            &dispatch->pool.devices));
    /* A timer lets the loop look at its descriptors first. It also replaces any watch_soon(). */
    if (tasks_turn_is_over(dispatch->tasks)) {
        dispatch->all_changed = true;
        watch_stop(&dispatch->pass);
        watch_after(&dispatch->pass, 0);
    }
}

static void run_pass(void *context)
{
    struct dispatch *dispatch = context;
    if (!dispatch->is_running)
        return;
    note_answers(dispatch);
    if (!tasks_are_held(dispatch->tasks))
        move_waiting_tasks(dispatch);
    if (!tasks_are_held(dispatch->tasks) && !tasks_count(dispatch->tasks) &&
        (dispatch->all_answered || tasks_are_cancelled(dispatch->tasks) ||
         !dispatch->settings.on_answered))
        loop_quit();
}

static void on_cancel_deadline(void *context)
{
    const struct dispatch *dispatch = context;
    array_each(runner, &dispatch->runners)
        if (runner_jobs(*runner))
            jobs_abandon(runner_jobs(*runner), "cancelled");
}

struct dispatch *dispatch_new(struct addresses *addresses, const struct pool_settings *pool,
                              struct planner *planner, const struct dispatch_settings *settings)
{
    struct dispatch *dispatch = xalloc(sizeof *dispatch);
    *dispatch = (struct dispatch){ .addresses = *addresses, .pool = *pool, .settings = *settings };
    *addresses = (struct addresses){ 0 };
    const struct dispatch_policy *policy = &dispatch->settings.policy;
    watch_init_timer(&dispatch->pass, run_pass, dispatch);
    watch_init_timer(&dispatch->review, on_changed, dispatch);
    watch_init_timer(&dispatch->cancel_deadline, on_cancel_deadline, dispatch);

    struct runners *runners = &dispatch->runners;
    dispatch->runner_setup =
        (struct runner_setup){ &dispatch->pool, policy,  planner_workspace(planner),
                               on_changed,      on_room, on_notice,
                               on_choosing,     dispatch };
    dispatch->layers = planner_layers(planner);
    dispatch->runner_setup.driver = call_layers_only_driver(dispatch->layers);
    dispatch->runner_setup.installed = unused_driver_prepare(planner_workspace(planner));
    array_each(address, &dispatch->addresses.list) {
        struct runner *runner = runner_new(address, runners->count, &dispatch->runner_setup);
        array_push(runners, runner);
    }
    dispatch->queue = queue_new(&dispatch->pool, runners->count);
    dispatch->tasks = tasks_new(&(struct tasks_setup){ dispatch->queue, runners, planner, policy,
                                                       on_changed, pass_soon, dispatch });
    dispatch->scheduler =
        scheduler_new(dispatch->queue, dispatch->tasks, runners, policy, pool->jobs);
    return dispatch;
}

void dispatch_run(struct dispatch *dispatch)
{
    dispatch->is_running = true;
    dispatch->is_pausing = false;
    /* Off the loop, a plan whose files are unchanged is made without starting a thread. */
    scheduler_plan_ahead(dispatch->scheduler);
    /* A callback of somebody else's may end the loop too. */
    do {
        on_changed(dispatch);
        loop_run();
    } while (!dispatch->is_pausing &&
             (tasks_count(dispatch->tasks) || tasks_are_held(dispatch->tasks)));
    dispatch->is_running = false;
}

void dispatch_pause(struct dispatch *dispatch)
{
    dispatch->is_pausing = true;
    loop_quit();
}

void dispatch_free(struct dispatch *dispatch)
{
    if (!dispatch)
        return;
    scheduler_free(dispatch->scheduler);
    tasks_free(dispatch->tasks);
    queue_free(dispatch->queue);
    array_each(runner, &dispatch->runners)
        runner_free(*runner);
    free(dispatch->runners.items);
    watch_clear(&dispatch->pass);
    watch_clear(&dispatch->review);
    watch_clear(&dispatch->cancel_deadline);
    addresses_clear(&dispatch->addresses);
    free(dispatch);
}

static struct lane *lane_for(struct dispatch *dispatch, const struct placement *placement)
{
    static const struct placement anywhere = { .gpus = -1 };
    return queue_lane_for(dispatch->queue, placement ? placement : &anywhere);
}

struct task *dispatch_add(struct dispatch *dispatch, const struct placement *placement,
                          uint64_t expected_ms, const struct task_handlers *handlers, void *context)
{
    return tasks_add(dispatch->tasks, lane_for(dispatch, placement), expected_ms, handlers,
                     context);
}

void dispatch_cancel_all(struct dispatch *dispatch)
{
    if (tasks_are_cancelled(dispatch->tasks))
        return;
    tasks_cancel_all(dispatch->tasks);
    watch_after(&dispatch->cancel_deadline, CANCEL_DEADLINE_MS);
}

void dispatch_hold(struct dispatch *dispatch, bool is_held)
{
    if (tasks_are_held(dispatch->tasks) && !is_held)
        on_changed(dispatch);
    tasks_hold(dispatch->tasks, is_held);
}

size_t dispatch_host_count(const struct dispatch *dispatch)
{
    return dispatch->runners.count;
}

struct host_view dispatch_host(const struct dispatch *dispatch, size_t index)
{
    const struct runner *runner = dispatch->runners.items[index];
    const struct sites *sites = &runner_standing(runner)->sites;
    bool by_device = sites->device_count && dispatch->pool.gpus != 0;
    return (struct host_view){ .name = runner_standing(runner)->name,
                               .trouble = runner_trouble(runner),
                               .sites = by_device ? sites->devices : sites->host,
                               .site_count =
                                   by_device ? sites->device_count : sites->host != NULL };
}

void dispatch_list_choices(struct dispatch *dispatch, const struct placement *placement,
                           struct site_list *out)
{
    struct lane *lane = lane_for(dispatch, placement);
    array_each(runner, &dispatch->runners) {
        const struct standing *standing = runner_standing(*runner);
        struct fit fit = lane_fit(lane, standing);
        if (fit.kind != FIT_NOW || fit.gpus > 1)
            continue;
        if (!fit.gpus)
            array_push(out, standing->sites.host);
        for (size_t i = 0; i < standing->sites.device_count; i++)
            if (fit.devices >> i & 1)
                array_push(out, &standing->sites.devices[i]);
    }
}

static struct runner *runner_of(const struct dispatch *dispatch, const struct site *site)
{
    struct runner **runner = dispatch->runners.items;
    while (!string_is(runner_standing(*runner)->name, site->host))
        runner++;
    return *runner;
}

void dispatch_tell(struct dispatch *dispatch, const struct site *site, void *message)
{
    runner_tell(runner_of(dispatch, site), message);
}

void dispatch_ban(struct dispatch *dispatch, const struct site *site, const char *reason)
{
    runner_ban(runner_of(dispatch, site), site, reason);
}

const char *dispatch_driver_version(const struct dispatch *dispatch, const char *const *vary)
{
    struct layer_stack layers = call_layers_choose(dispatch->layers, vary);
    const struct file_layer *driver = layers_driver(&layers);
    return !driver ? NULL : driver->version ? driver->version : "";
}
