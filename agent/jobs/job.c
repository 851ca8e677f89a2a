#include "agent/jobs/job.h"

#include "agent/files/files.h"
#include "agent/jobs/exit.h"
#include "base/clock.h"
#include "base/fd.h"

#include <signal.h>
#include <stdio.h>

enum {
    JOBS_PER_SESSION_MAX = 65536,
    JOB_NAME_DIGITS = 12
};

static void free_if_done(struct job *job)
{
    if (job->session || job->processes_remain)
        return;
    struct agent *agent = job->agent;
    queue_remove(&agent->queue, &job->ticket);
    job_files_free(job->files);
    sandbox_free(job->sandbox);
    tree_release(job->tree);
    request_clear(&job->request);
    free(job);
    agent_on_job_gone(agent);
}

static void detach(struct job *job)
{
    if (!job->was_granted)
        queue_remove(&job->agent->queue, &job->ticket);
    if (job->processes_remain && !job->result)
        sandbox_kill(job->sandbox);
    streams_close(&job->streams);
    job_files_detach(job->files);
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

static void send_exit(void *context)
{
    struct job *job = context;
    if (!job->result || !job_files_return(job->files, send_exit, job))
        return;
    Rrun__Exit exit = RRUN__EXIT__INIT;
    job_describe_exit(job, &exit);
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
    /* A controller sends input once the job runs, and chooses among probes by their answers. */
    const Rrun__Start *start = job->request.start;
    if (state != RRUN__PROGRESS__STATE__STARTING && !start->probe && !start->has_input &&
        !start->terminal)
        link_let_linger(job->session->flows->link);
}

static void on_started(void *context)
{
    struct job *job = context;
    job->started_ms = clock_ms();
    lab_on_job_started(&job->agent->lab, &job->ticket, job->name.text);
    if (!job->session)
        return;
    send_progress(job, RRUN__PROGRESS__STATE__RUNNING);
    streams_start(&job->streams, sandbox_take_terminal_fd(job->sandbox));
}

static void on_ended(void *context, const struct sandbox_result *result)
{
    struct job *job = context;
    if (job->was_granted)
        lab_on_job_ended(&job->agent->lab, &job->ticket, result);
    else
        queue_remove(&job->agent->queue, &job->ticket);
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

/* Ends the job if it gives false. */
static bool build_sandbox(struct job *job, device_set devices)
{
    static const struct sandbox_handlers handlers = { on_started, on_ended, on_gone };
    struct sandbox_spec spec;
    struct error err;
    int stdio[3] = { -1, -1, -1 };

    bool refused = request_to_spec(&job->request, job->tree, devices, &spec, &err) < 0;
    if (!refused)
        job->files =
            job_files_new(job->session, job->id, job->request.start, job->tree, &spec, &err);
    if (job->files &&
        streams_open(&job->streams, job->request.start, job->agent->sandbox.uid, stdio, &err) == 0)
        job->sandbox = sandbox_new(job->agent->factory, &spec, stdio, &handlers, job, &err);
    spec_clear(&spec);
    for (int i = 0; i < 3; i++)
        fd_close(&stdio[i]);
    if (!job->sandbox) {
        end_early(job, refused ? RRUN__EXIT__OUTCOME__REFUSED : RRUN__EXIT__OUTCOME__FAULT,
                  err.text);
        return false;
    }
    job_files_attach(job->files, job->sandbox);
    job->processes_remain = true;
    return true;
}

/* The sandbox is built during the wait, unless its devices are still to be chosen. One that uses
 * the disk is not, since the job ahead of it may have filled that. */
static void on_near(void *context)
{
    struct job *job = context;
    const struct claim *claim = &job->ticket.claim;
    device_set devices = claim->gpus ? claim->allowed : 0;
    if (!sandbox_uses_disk(job->agent->factory,
                           (enum sandbox_level)job->request.start->isolation) &&
        (unsigned)__builtin_popcountll(devices) == claim->gpus)
        (void)build_sandbox(job, devices);
}

static void on_granted(void *context)
{
    struct job *job = context;
    job->was_granted = true;
    /* Said now, since a test that takes its host down may do so before RUNNING has left. */
    send_progress(job, RRUN__PROGRESS__STATE__STARTING);
    if (job->sandbox || build_sandbox(job, job->ticket.claim.held))
        sandbox_start(job->sandbox);
}

static void on_waiting(void *context)
{
    send_progress(context, RRUN__PROGRESS__STATE__WAITING);
}

static void on_probe_granted(void *context)
{
    send_progress(context, RRUN__PROGRESS__STATE__FREE);
}

static void on_ousted(void *context, Rrun__Exit__Outcome outcome, const char *reason)
{
    struct job *job = context;
    if (!job->was_granted) {
        end_early(job, outcome, reason);
    } else if (!job->result) {
        job->ousted_for = arena_strdup(&job->request.arena, reason);
        job->cancelled = true;
        sandbox_kill(job->sandbox);
    }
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

/* `probe` is the one whose turn the job takes, or NULL. */
static void admit(struct job *job, struct job *probe)
{
    const Rrun__Start *start = job->request.start;
    struct queue *queue = &job->agent->queue;
    Rrun__Exit__Outcome outcome;
    struct error err;
    if (request_admit(&job->request, job->agent, &outcome, &err) < 0) {
        end_early(job, outcome, err.text);
        return;
    }
    job->ticket = (struct ticket){ .claim = job->request.claim,
                                   .on_granted = start->probe ? on_probe_granted : on_granted,
                                   .on_waiting = on_waiting,
                                   .on_near = on_near,
                                   .on_ousted = on_ousted,
                                   .context = job };
    if (lab_admit(job->session, start, &job->ticket, &err) < 0) {
        end_early(job, RRUN__EXIT__OUTCOME__REFUSED, err.text);
        return;
    }
    if (probe)
        queue_hand_over(queue, &probe->ticket, &job->ticket);
    else
        queue_add(queue, &job->ticket);
    if (start->probe)
        queue_set_ready(queue, &job->ticket);
    else
        follow_tree(job);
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
                         .session = session,
                         .request.arena.shared_bytes = session->held_bytes };
    streams_init(&job->streams, session, job->id, send_exit, job);
    HASH_ADD(hh, session->jobs, id, sizeof job->id, job);
    job->agent->job_count++;

    const Rrun__Start *start = job->request.start = frame_unpack(frame, &job->request.arena, err);
    if (!start)
        return -1;
    if (!start->probe && !(job->tree = tree_find(session, start->tree)))
        return error_set(err, 0, "job %u names tree %u, which was not sent", job->id, start->tree);
    struct job *probe = start->in_place_of && start->in_place_of != job->id
                            ? find_job(session, start->in_place_of)
                            : NULL;
    probe = probe && probe->request.start->probe ? probe : NULL;
    admit(job, probe);
    if (probe)
        end_early(probe, RRUN__EXIT__OUTCOME__CANCELLED, NULL);
    return 0;
}

int job_on_signal(struct session *session, const struct frame *frame, struct error *err)
{
    auto_arena struct arena arena = { 0 };
    const Rrun__Signal *signal = frame_unpack(frame, &arena, err);
    struct job *job = find_job(session, frame->id);
    if (signal && job && job->was_granted && job->processes_remain && signal->number < NSIG)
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

int job_on_deadline(struct session *session, const struct frame *frame, struct error *err)
{
    auto_arena struct arena arena = { 0 };
    const Rrun__Deadline *deadline = frame_unpack(frame, &arena, err);
    struct job *job = find_job(session, frame->id);
    if (deadline && job && job->sandbox &&
        sandbox_restart_clock(job->sandbox, deadline->timeout_ms)) {
        job->request.limits.timeout_ms = deadline->timeout_ms;
        snprintf(job->timeout_name, sizeof job->timeout_name, "%s", text_of(deadline->name));
    }
    return deadline ? 0 : -1;
}

int job_on_cancel(struct session *session, const struct frame *frame, struct error *err)
{
    auto_arena struct arena arena = { 0 };
    const Rrun__Cancel *cancel = frame_unpack(frame, &arena, err);
    struct job *job = find_job(session, frame->id);
    if (!cancel || !job)
        return cancel ? 0 : -1;
    if (!job->was_granted) {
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
    HASH_ITER(hh, session->jobs, job, next)
        detach(job);
}
