/* One attempt on the wire: its Start, its streams and its Exit. */
#include "controller/dispatch/state.h"

#include <stdlib.h>
#include <unistd.h>

struct launch *launch_plan(struct task *task)
{
    if (task->launch)
        return task->launch;
    struct launch *launch = task->launch = xalloc(sizeof *launch);
    launch->task = task;
    struct plan_request request = { 0 };
    task->handlers->describe(task->context, &request, &launch->arena);
    Rrun__Exit__Outcome outcome;
    struct error err;
    if (plan_make(task->dispatch->planner, &request, &launch->plan, &outcome, &err) == 0)
        return launch;
    settle_task(task,
                outcome == RRUN__EXIT__OUTCOME__NOT_FOUND        ? OUTCOME_NOT_FOUND
                : outcome == RRUN__EXIT__OUTCOME__NOT_EXECUTABLE ? OUTCOME_NOT_EXECUTABLE
                : outcome == RRUN__EXIT__OUTCOME__PIN_CONFLICT   ? OUTCOME_PIN_CONFLICT
                                                                 : OUTCOME_LOST,
                err.text);
    return NULL;
}

static void place(struct launch *launch, Rrun__Start *start)
{
    const struct sites *sites = &launch->runner->standing.sites;
    Rrun__Placement *placement = start->placement = arena_new(&launch->arena, Rrun__Placement, 1);
    rrun__placement__init(placement);
    placement->gpus = launch->fit.gpus;
    placement->exclusive = launch->task->lane->placement.exclusive;
    placement->devices = arena_new(&launch->arena, ProtobufCBinaryData, sites->device_count);
    launch->outcome.site = sites->host;
    for (size_t i = 0; i < sites->device_count; i++)
        if (launch->fit.devices >> i & 1)
            placement->devices[placement->n_devices++] = bytes_of(sites->devices[i].device);
    start->host_name = bytes_of(launch->runner->address->name);
}

void launch_send(struct launch *launch, struct runner *runner, struct fit fit)
{
    struct dispatch *dispatch = runner->dispatch;
    launch->runner = runner;
    launch->fit = fit;
    launch->id = ++dispatch->last_id;
    TAILQ_INSERT_TAIL(&runner->launches, launch, in_runner);
    dispatch->launch_count++;
    Rrun__Start *start = &launch->plan.start;
    place(launch, start);
    if (launch->plan.inputs)
        launch->delivery = delivery_new(runner->supplier, launch->plan.inputs, launch->id, start);
    runner_link_send(runner->host, launch->id, start);
}

void launch_send_probe(struct task *task, struct runner *runner, struct fit fit)
{
    struct launch *probe = xalloc(sizeof *probe);
    *probe = (struct launch){ .task = task, .is_probe = true, .plan.start = RRUN__START__INIT };
    probe->plan.start.probe = true;
    probe->plan.start.priority = task->launch->plan.start.priority;
    probe->plan.start.name = task->launch->plan.start.name;
    launch_send(probe, runner, fit);
}

void launch_recall(struct launch *launch, bool only_if_waiting)
{
    if (launch->ended || !launch->runner->ready || (launch->recalled && only_if_waiting))
        return;
    Rrun__Cancel cancel = RRUN__CANCEL__INIT;
    cancel.only_if_waiting = only_if_waiting;
    launch->recalled = true;
    runner_link_send(launch->runner->host, launch->id, &cancel);
}

void launches_drop_probes(struct dispatch *dispatch)
{
    for (size_t i = 0; dispatch->settings.single && i < dispatch->runner_count; i++) {
        list_each_safe(launch, &dispatch->runners[i].launches, in_runner) {
            if (launch->is_probe) {
                launch_recall(launch, false);
                launch_free(launch);
            }
        }
    }
}

static void leave_runner(struct launch *launch)
{
    if (!launch->runner || launch->ended)
        return;
    launch->ended = true;
    TAILQ_REMOVE(&launch->runner->launches, launch, in_runner);
    launch->runner->dispatch->launch_count--;
    sender_free(launch->input);
    launch->input = NULL;
    launch->changed_files = delivery_has_applied(launch->delivery);
    if (launch->delivery)
        delivery_free(launch->delivery);
    launch->delivery = NULL;
    schedule_soon(launch->runner->dispatch, launch->runner);
}

void launch_free(struct launch *launch)
{
    leave_runner(launch);
    if (!launch->is_probe)
        launch->task->launch = NULL;
    for (size_t i = 0; i < COUNT_OF(launch->outputs); i++)
        receiver_free(launch->outputs[i].receiver);
    plan_clear(&launch->plan);
    strings_clear(&launch->notes);
    arena_clear(&launch->arena);
    free(launch);
}

static void close_output(struct launch_output *output, int error)
{
    receiver_free(output->receiver);
    output->receiver = NULL;
    if (output->end.done)
        output->end.done(output->end.context, error);
}

/* A slow reader may still have output to take after the Exit, or after the host is gone. */
static void settle_if_drained(struct launch *launch)
{
    if (launch->ended && !launch->outputs[0].receiver && !launch->outputs[1].receiver)
        settle_launch(launch);
}

static void end(struct launch *launch)
{
    leave_runner(launch);
    for (size_t i = 0; i < COUNT_OF(launch->outputs); i++)
        if (launch->outputs[i].receiver && receiver_finish(launch->outputs[i].receiver))
            close_output(&launch->outputs[i], 0);
    settle_if_drained(launch);
}

void launch_abandon(struct launch *launch, const char *reason)
{
    if (launch->is_probe) {
        launch_free(launch);
        return;
    }
    launch->fault = arena_strdup(&launch->arena, reason);
    end(launch);
}

static ssize_t write_output(void *context, const void *data, size_t size)
{
    const struct flow_end *sink = &((struct launch_output *)context)->end;
    return sink->write     ? sink->write(sink->context, data, size)
           : sink->fd >= 0 ? write(sink->fd, data, size)
                           : (ssize_t)size;
}

static void on_output_done(void *context, int error)
{
    struct launch_output *output = context;
    close_output(output, error);
    settle_if_drained(output->launch);
}

static ssize_t read_input(void *context, void *data, size_t size)
{
    const struct flow_end *source = &((struct launch *)context)->input_end;
    return source->read      ? source->read(source->context, data, size)
           : source->fd >= 0 ? read(source->fd, data, size)
                             : 0;
}

static void on_input_done(void *context, int error)
{
    struct launch *launch = context;
    sender_free(launch->input);
    launch->input = NULL;
    if (launch->input_end.done)
        launch->input_end.done(launch->input_end.context, error);
}

static void open_streams(struct launch *launch, const struct task_streams *streams)
{
    struct flows *flows = &launch->runner->host->flows;
    for (size_t i = 0; i < COUNT_OF(launch->outputs); i++) {
        struct launch_output *output = &launch->outputs[i];
        *output = (struct launch_output){ .launch = launch,
                                          .end = i ? streams->errors : streams->output };
        struct flow_end sink = {
            .fd = output->end.fd, .write = write_output, .done = on_output_done, .context = output
        };
        output->receiver = receiver_new(
            flows, runner_link_key(launch->id, i ? RRUN__FRAME__STDERR : RRUN__FRAME__STDOUT),
            &sink);
    }
    launch->input_end = streams->input;
    struct flow_end source = {
        .fd = streams->input.fd, .read = read_input, .done = on_input_done, .context = launch
    };
    if (launch->plan.start.has_input)
        launch->input = sender_new(flows, runner_link_key(launch->id, RRUN__FRAME__STDIN), &source);
}

static void on_running(struct launch *launch, const Rrun__Progress *progress)
{
    const struct sites *sites = &launch->runner->standing.sites;
    auto_strings struct strings ids = { 0 };
    message_get_list(progress, devices, &ids);
    for (size_t i = 0; ids.count && i < sites->device_count; i++)
        if (string_is(sites->devices[i].device, ids.items[0]))
            launch->outcome.site = &sites->devices[i];
    auto_free char *joined = strings_join(&ids, ",");
    launch->outcome.devices = arena_strdup(&launch->arena, joined);
    launch->outcome.job = arena_strdup(&launch->arena, text_of(progress->job));
    launch->state = LAUNCH_RUNNING;
    launch->recalled = false;

    struct task *task = launch->task;
    struct task_streams streams = { .input.fd = -1, .output.fd = -1, .errors.fd = -1 };
    task->handlers->on_running(task->context, launch->outcome.site, launch->outcome.job, &streams);
    open_streams(launch, &streams);
    if (launch->delivery)
        delivery_on_running(launch->delivery, streams.written_folder);
}

static int on_progress(struct launch *launch, const struct frame *frame, struct error *err)
{
    auto_arena struct arena arena = { 0 };
    const Rrun__Progress *progress = frame_unpack(frame, &arena, err);
    if (!progress)
        return -1;
    if (launch->state == LAUNCH_RUNNING)
        return 0;
    struct task *task = launch->task;
    if (progress->state == RRUN__PROGRESS__STATE__WAITING) {
        launch->state = LAUNCH_WAITING;
        if (task->handlers->on_waiting)
            task->handlers->on_waiting(task->context, launch->runner->address->name);
        /* With nothing left to hand out, a runner that is idle may want this one. */
        if (TAILQ_EMPTY(&task->dispatch->waiting))
            schedule_soon(task->dispatch, NULL);
    } else if (launch->is_probe) {
        schedule_on_probe(launch, true);
    } else if (progress->state == RRUN__PROGRESS__STATE__STARTING) {
        launch->state = LAUNCH_STARTING;
    } else if (progress->state == RRUN__PROGRESS__STATE__RUNNING) {
        on_running(launch, progress);
    }
    return 0;
}

static int take_exit(struct launch *launch, const struct frame *frame, struct error *err)
{
    const Rrun__Exit *exit = launch->outcome.exit = frame_unpack(frame, &launch->arena, err);
    if (!exit)
        return -1;
    if (launch->is_probe) {
        schedule_on_probe(launch, false);
        return 0;
    }
    message_get_list(exit, notes, &launch->notes);
    struct error fault;
    if (launch->delivery && delivery_finish(launch->delivery, exit, &launch->notes, &fault) < 0)
        launch->fault = arena_strdup(&launch->arena, fault.text);
    end(launch);
    return 0;
}

int launch_on_frame(struct runner *runner, const struct frame *frame, struct error *err)
{
    struct launch *launch;
    TAILQ_FOREACH(launch, &runner->launches, in_runner)
        if (launch->id == frame->id)
            break;
    if (launch && frame->type == RRUN__FRAME__PROGRESS)
        return on_progress(launch, frame, err);
    return launch && frame->type == RRUN__FRAME__EXIT ? take_exit(launch, frame, err) : 0;
}
