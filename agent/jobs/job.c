#include "agent/jobs/job.h"

#include "agent/jobs/request.h"
#include "agent/jobs/streams.h"
#include "base/fd.h"
#include "base/units.h"

#include <signal.h>

enum {
    JOBS_PER_SESSION_MAX = 65536,
    JOB_NAME_DIGITS = 12
};

struct job {
    uint32_t id;
    struct digest_hex name;
    struct agent *agent;
    struct session *session; /* NULL once the controller has its Exit, or has gone */
    struct request request;
    struct tree *tree;
    struct ticket ticket;
    struct job_streams streams;
    struct sandbox *sandbox;
    const struct sandbox_result *result;
    bool cancelled, processes_remain;
    UT_hash_handle hh;
};

static void free_if_done(struct job *job)
{
    if (job->session || job->processes_remain)
        return;
    struct agent *agent = job->agent;
    queue_remove(&agent->queue, &job->ticket);
    sandbox_free(job->sandbox);
    tree_release(job->tree);
    request_clear(&job->request);
    free(job);
    agent_on_job_gone(agent);
}

static void detach(struct job *job)
{
    streams_close(&job->streams);
    HASH_DEL(job->session->jobs, job);
    job->session = NULL;
    free_if_done(job);
}

static void end_early(struct job *job, Rrun__Exit__Outcome outcome, const char *reason)
{
    Rrun__Exit exit = RRUN__EXIT__INIT;
    exit.outcome = outcome;
    exit.reason = bytes_of(reason);
    session_send(job->session, job->id, &exit);
    detach(job);
}

static void describe_exec_failure(int code, Rrun__Exit *exit, struct arena *arena)
{
    /* Only some errors are about the program. The others are the runner's own trouble. */
    bool about_program = code == EACCES || code == ENOEXEC || code == E2BIG || code == EISDIR ||
                         code == ELOOP || code == ELIBBAD;
    exit->outcome = code == ENOENT || code == ENOTDIR ? RRUN__EXIT__OUTCOME__NOT_FOUND
                    : about_program                   ? RRUN__EXIT__OUTCOME__NOT_EXECUTABLE
                                                      : RRUN__EXIT__OUTCOME__FAULT;
    exit->reason =
        bytes_of(arena_format(arena, "the runner cannot execute it: %s", strerror(code)));
}

static void describe_outcome(struct job *job, Rrun__Exit *exit)
{
    const struct sandbox_result *result = job->result;
    const struct sandbox_limits *limits = &job->request.limits;
    struct arena *arena = &job->request.arena;
    switch (result->outcome) {
    case SANDBOX_ENDED:
        exit->outcome = RRUN__EXIT__OUTCOME__ENDED;
        break;
    case SANDBOX_TIMED_OUT:
        exit->outcome = RRUN__EXIT__OUTCOME__TIMEOUT;
        exit->reason = bytes_of(
            arena_format(arena, "timed out after %s", units_show_time(limits->timeout_ms).text));
        break;
    case SANDBOX_OUT_OF_MEMORY:
        exit->outcome = RRUN__EXIT__OUTCOME__OUT_OF_MEMORY;
        exit->reason = bytes_of(arena_format(arena, "killed at its memory limit of %s (by %s)",
                                             units_show_size(limits->memory_bytes).text,
                                             result->memory_limit_by));
        break;
    case SANDBOX_EXEC_FAILED:
        describe_exec_failure(result->error.code, exit, arena);
        break;
    case SANDBOX_BROKE:
        exit->reason = bytes_of(result->error.text);
        break;
    }
    if (job->cancelled)
        exit->outcome = RRUN__EXIT__OUTCOME__CANCELLED;
}

static void describe_setting(struct job *job, Rrun__Exit *exit)
{
    struct arena *arena = &job->request.arena;
    exit->environment =
        arena_new(arena, Rrun__Variable *, job->request.environment.variables.count);
    array_each(variable, &job->request.environment.variables) {
        Rrun__Variable *copy = arena_copy(arena, *variable, sizeof **variable);
        if (copy->secret)
            copy->value = bytes_of(NULL);
        exit->environment[exit->n_environment++] = copy;
    }
    message_set_list(exit, from_runner, arena, &job->tree->selection.from_runner);
    message_set_list(exit, sent_instead, arena, &job->tree->selection.sent_instead);
}

static void send_exit(void *context)
{
    struct job *job = context;
    if (!job->result)
        return;
    Rrun__Exit exit = RRUN__EXIT__INIT;
    exit.wait_status = (uint32_t)job->result->wait_status;
    exit.duration_us = job->result->duration_us;
    exit.input_used = streams_input_used(&job->streams);
    exit.memory_limit_by = bytes_of(job->result->memory_limit_by);
    message_set_list(&exit, notes, &job->request.arena, &job->result->notes);
    describe_outcome(job, &exit);
    describe_setting(job, &exit);
    if ((exit.wait_status || exit.outcome != RRUN__EXIT__OUTCOME__ENDED) && !job->cancelled &&
        !tree_is_intact(job->tree)) {
        exit.outcome = RRUN__EXIT__OUTCOME__FAULT;
        exit.reason = bytes_of("one of the test's files was damaged in the runner's cache");
    }
    session_send(job->session, job->id, &exit);
    detach(job);
}

static void send_progress(struct job *job, Rrun__Progress__State state)
{
    Rrun__Progress progress = RRUN__PROGRESS__INIT;

    ProtobufCBinaryData devices[DEVICES_MAX];
    progress.state = state;
    progress.devices = devices;
    if (state == RRUN__PROGRESS__STATE__RUNNING) {
        progress.job = bytes_of(job->name.text);
        for (size_t i = 0; i < job->agent->devices.list.count; i++)
            if (device_set_has(job->ticket.claim.held, i))
                devices[progress.n_devices++] = bytes_of(job->agent->devices.list.items[i].id);
    }
    session_send(job->session, job->id, &progress);
}

static void on_started(void *context)
{
    struct job *job = context;
    if (!job->session)
        return;
    send_progress(job, RRUN__PROGRESS__STATE__RUNNING);
    streams_start(&job->streams, sandbox_take_terminal_fd(job->sandbox));
}

static void on_ended(void *context, const struct sandbox_result *result)
{
    struct job *job = context;
    job->result = result;
    if (job->session && streams_drain(&job->streams))
        send_exit(job);
}

static void on_gone(void *context)
{
    struct job *job = context;
    job->processes_remain = false;
    queue_remove(&job->agent->queue, &job->ticket);
    free_if_done(job);
}

static void on_granted(void *context)
{
    static const struct sandbox_handlers handlers = { on_started, on_ended, on_gone };
    struct job *job = context;
    struct sandbox_spec spec;
    struct error err;
    int stdio[3] = { -1, -1, -1 };
    bool refused =
        request_to_spec(&job->request, job->tree, job->ticket.claim.held, &spec, &err) < 0;
    if (!refused &&
        streams_open(&job->streams, job->request.start, job->agent->sandbox.uid, stdio, &err) == 0)
        job->sandbox = sandbox_start(job->agent->factory, &spec, stdio, &handlers, job, &err);
    spec_clear(&spec);
    for (int i = 0; i < 3; i++)
        fd_close(&stdio[i]);
    job->processes_remain = job->sandbox != NULL;
    if (!job->sandbox)
        end_early(job, refused ? RRUN__EXIT__OUTCOME__REFUSED : RRUN__EXIT__OUTCOME__FAULT,
                  err.text);
}

static void on_waiting(void *context)
{
    send_progress(context, RRUN__PROGRESS__STATE__WAITING);
}

static void follow_tree(struct job *job)
{
    if (job->tree->state == TREE_READY)
        queue_set_ready(&job->agent->queue, &job->ticket);
    else if (job->tree->state == TREE_FAILED)
        end_early(job, job->tree->failure, job->tree->reason);
}

void jobs_on_tree_settled(struct session *session, const struct tree *tree)
{
    struct job *job, *next;
    HASH_ITER(hh, session->jobs, job, next)
        if (job->tree == tree)
            follow_tree(job);
}

static struct job *find_job(struct session *session, uint32_t id)
{
    struct job *job;
    HASH_FIND(hh, session->jobs, &id, sizeof id, job);
    return job;
}

int job_on_start(struct session *session, const struct frame *frame, struct error *err)
{
    if (find_job(session, frame->id))
        return error_set(err, 0, "job %u was started twice", frame->id);
    if (HASH_COUNT(session->jobs) >= JOBS_PER_SESSION_MAX)
        return error_set(err, 0, "a session may have at most %d jobs", JOBS_PER_SESSION_MAX);
    struct job *job = xalloc(sizeof *job);
    *job = (struct job){ .id = frame->id,
                         .name = random_hex(JOB_NAME_DIGITS),
                         .agent = session->agent,
                         .session = session };
    streams_init(&job->streams, session, job->id, send_exit, job);
    HASH_ADD(hh, session->jobs, id, sizeof job->id, job);
    job->agent->job_count++;

    const Rrun__Start *start = job->request.start = frame_unpack(frame, &job->request.arena, err);
    if (!start)
        return -1;
    if (!(job->tree = tree_find(session, start->tree)))
        return error_set(err, 0, "job %u names tree %u, which was not sent", job->id, start->tree);
    Rrun__Exit__Outcome outcome;
    if (request_admit(&job->request, job->agent, &outcome, err) < 0) {
        end_early(job, outcome, err->text);
        return 0;
    }
    job->ticket = (struct ticket){ .claim = job->request.claim,
                                   .on_granted = on_granted,
                                   .on_waiting = on_waiting,
                                   .context = job };
    queue_add(&job->agent->queue, &job->ticket);
    follow_tree(job);
    return 0;
}

int job_on_signal(struct session *session, const struct frame *frame, struct error *err)
{
    auto_arena struct arena arena = { 0 };
    const Rrun__Signal *signal = frame_unpack(frame, &arena, err);
    struct job *job = find_job(session, frame->id);
    if (signal && job && job->processes_remain && signal->number < NSIG)
        sandbox_signal(job->sandbox, (int)signal->number, signal->to_group);
    return signal ? 0 : -1;
}

int job_on_resize(struct session *session, const struct frame *frame, struct error *err)
{
    auto_arena struct arena arena = { 0 };
    const Rrun__Resize *size = frame_unpack(frame, &arena, err);
    struct job *job = find_job(session, frame->id);
    if (size && job)
        streams_resize(&job->streams, size);
    return size ? 0 : -1;
}

int job_on_cancel(struct session *session, const struct frame *frame, struct error *err)
{
    auto_arena struct arena arena = { 0 };
    const Rrun__Cancel *cancel = frame_unpack(frame, &arena, err);
    struct job *job = find_job(session, frame->id);
    if (!cancel || !job)
        return cancel ? 0 : -1;
    if (!job->sandbox) {
        end_early(job, RRUN__EXIT__OUTCOME__CANCELLED, NULL);
    } else if (!cancel->only_if_waiting && !job->result) {
        job->cancelled = true;
        sandbox_kill(job->sandbox);
    }
    return 0;
}

void jobs_abandon(struct session *session)
{
    struct job *job, *next;
    HASH_ITER(hh, session->jobs, job, next) {
        if (job->processes_remain)
            sandbox_kill(job->sandbox);
        detach(job);
    }
}
