#include "agent/jobs/job.h"

#include "agent/jobs/conclusion.h"
#include "agent/jobs/outcome.h"
#include "agent/jobs/preparation.h"
#include "agent/jobs/request.h"
#include "agent/jobs/streams.h"
#include "agent/policy/audit.h"
#include "base/clock.h"
#include "base/fd.h"

#include <signal.h>
#include <stdio.h>

enum {
    JOBS_PER_SESSION_MAX = 65536,
    JOB_NAME_DIGITS = 12
};

struct job {
    uint32_t id;
    struct digest_hex name;
    struct job_services *services;
    struct jobs *owner; /* NULL once the controller has its Exit, or has gone */
    struct request request;
    struct tree *tree;
    struct demand_client *client; /* NULL if nothing is fetched on demand */
    struct preparation preparation;
    struct ticket ticket;
    struct gpu_need gpu_need;
    struct visit *visit; /* while it runs */
    struct job_streams streams;
    struct sandbox *sandbox;
    struct conclusion conclusion;
    uint64_t started_ms;
    bool awaits_file;
    char timeout_name[64];  /* if a Deadline has replaced the first */
    const char *ousted_for; /* why the runner itself ended it, or NULL */
    bool was_granted, cancelled, has_ended, processes_remain;
    UT_hash_handle hh;
};

bool jobs_are_running(const struct job_services *services)
{
    return services->job_count > queue_count_stuck(services->queue);
}

static void free_if_done(struct job *job)
{
    if (job->owner || job->processes_remain || job->preparation.is_busy ||
        reading_is_open(&job->gpu_need.reading) || conclusion_is_busy(&job->conclusion))
        return;
    struct job_services *services = job->services;
    queue_remove(services->queue, &job->ticket);
    conclusion_clear(&job->conclusion);
    demand_client_free(job->client);
    sandbox_free(job->sandbox);
    preparation_clear(&job->preparation);
    tree_release(job->tree);
    request_clear(&job->request);
    free(job);
    services->job_count--;
    services->on_job_over(services->context);
}

static void detach(struct job *job)
{
    if (!job->was_granted)
        queue_remove(job->services->queue, &job->ticket);
    if (job->processes_remain && !job->has_ended)
        sandbox_kill(job->sandbox);
    streams_close(&job->streams);
    preparation_abandon(&job->preparation);
    /* A conclusion has stopped the client already, and its worker may be reading that. */
    if (!conclusion_is_busy(&job->conclusion))
        demand_client_stop(job->client);
    conclusion_abandon(&job->conclusion);
    HASH_DEL(job->owner->by_id, job);
    job->owner = NULL;
    free_if_done(job);
}

static void end_early(struct job *job, Rrun__Exit__Outcome outcome, const char *reason)
{
    Rrun__Exit exit = RRUN__EXIT__INIT;
    exit.outcome = outcome;
    exit.reason = bytes_of(reason);
    caller_send(job->owner->caller, job->id, &exit);
    detach(job);
}

static void on_concluded(void *context)
{
    struct job *job = context;
    if (!job->owner) {
        free_if_done(job);
        return;
    }
    jit_use_offer(job->preparation.jit, job->name.text);
    caller_send(job->owner->caller, job->id, &job->conclusion.exit);
    detach(job);
}

/* Adds to the Exit what only the loop may look at. */
static void describe_circumstances(struct job *job, struct conclusion *conclusion)
{
    struct policy *policy = job->services->policy;
    Rrun__Exit *exit = &conclusion->exit;
    exit->disturbed = job->ticket.disturbed;
    exit->had_company = job->ticket.had_company;
    exit->output_waited_us = job->streams.held_us;
    exit->input_used = streams_input_used(&job->streams);
    devices_name(job->request.devices, job->ticket.claim.held, &conclusion->devices);
    conclusion->first_device = __builtin_ffsll((long long)job->ticket.claim.held) - 1;
    conclusion->started_wall_ms = clock_wall_ms() - (clock_ms() - job->started_ms);
    if (ending_of(exit).code != 0)
        kernel_log_collect(&policy->health.kernel_log, job->ticket.claim.held, job->started_ms,
                           &conclusion->kernel_log);
    if (policy_is_stopping(policy))
        outcome_excuse_sigterm(exit);
    if (job->cancelled) {
        exit->outcome = RRUN__EXIT__OUTCOME__CANCELLED;
        exit->reason = bytes_of(job->ousted_for);
    }
}

/* Comes once the test has ended and its output has been sent, whichever is later. */
static void conclude(void *context)
{
    struct job *job = context;
    struct conclusion *conclusion = &job->conclusion;
    if (!job->has_ended || reading_is_open(&job->gpu_need.reading))
        return;
    demand_client_stop(job->client);
    describe_circumstances(job, conclusion);
    conclusion->job_id = job->id;
    conclusion->job_name = job->name.text;
    conclusion->caller = *job->owner->caller;
    conclusion->records = job->services->records;
    conclusion->files = (struct job_files){ job->request.start, job->tree, job->client,
                                            sandbox_written_fd(job->sandbox),
                                            job->services->isolation->sandbox.uid };
    conclusion->environment = &job->request.environment;
    conclusion->jit = job->preparation.jit;
    conclusion->done = on_concluded;
    conclusion->context = job;
    conclusion_begin(conclusion);
}

static void send_progress(struct job *job, Rrun__Progress__State state)
{
    const struct devices *offered = job->request.devices;
    Rrun__Progress progress = RRUN__PROGRESS__INIT;
    ProtobufCBinaryData devices[DEVICES_MAX];
    progress.state = state;
    progress.devices = devices;
    if (state == RRUN__PROGRESS__STATE__RUNNING) {
        progress.job = bytes_of(job->name.text);
        for (size_t i = 0; i < offered->list.count; i++)
            if (device_set_has(job->ticket.claim.held, i))
                devices[progress.n_devices++] = bytes_of(offered->list.items[i].id);
    }
    caller_send(job->owner->caller, job->id, &progress);
    /* A controller sends input once the job runs, and chooses among probes by their answers. */
    const Rrun__Start *start = job->request.start;
    if (state != RRUN__PROGRESS__STATE__STARTING && !start->probe && !start->has_input &&
        !start->terminal)
        link_let_linger(job->owner->caller->flows->link);
}

/* The test's clock stands still while it waits for rrun. */
static void follow_waits(void *context)
{
    struct job *job = context;
    if (job->sandbox)
        sandbox_pause_clock(job->sandbox, job->awaits_file || job->streams.held_since_us);
}

static void on_started(void *context)
{
    struct job *job = context;
    job->started_ms = clock_ms();
    const Rrun__Placement *placement = job->request.start->placement;
    gauge_begin(job->services->gauge, &job->gpu_need.reading, &job->ticket, job->sandbox,
                placement && placement->wants_gpu_peak);
    job->visit = company_enter(&job->services->company, job->name.text, job->request.start,
                               job->ticket.claim.held);
    audit_job_start(job->name.text, &job->ticket, job->request.devices);
    if (!job->owner)
        return;
    send_progress(job, RRUN__PROGRESS__STATE__RUNNING);
    streams_start(&job->streams, job->request.start, sandbox_take_terminal_fd(job->sandbox));
}

static void on_measured(void *context)
{
    struct job *job = context;
    gpu_need_conclude(&job->gpu_need, job->request.start, &job->ticket, job->request.devices,
                      job->services->peaks, &job->conclusion.exit, &job->conclusion.arena);
    if (!job->owner)
        free_if_done(job);
    else if (streams_drain(&job->streams))
        conclude(job);
}

static void on_ended(void *context, const struct sandbox_result *result)
{
    struct job *job = context;
    struct job_services *services = job->services;
    Rrun__Exit *exit = &job->conclusion.exit;
    struct arena *arena = &job->conclusion.arena;
    job->has_ended = true;
    job->conclusion.result = result;
    outcome_describe(result, &job->request.limits, job->timeout_name, exit, arena);
    if (result->outcome == SANDBOX_TIMED_OUT && streams_have_flooded(&job->streams))
        outcome_explain_flood(exit, arena);
    isolation_describe(services->isolation, job->request.start, exit, arena);
    struct ending ending = ending_of(exit);
    /* A host runs many tests at once, and those that pass are spared the list. */
    bool wants_neighbours = job->ticket.had_company || !ending_is_clean(ending);
    company_leave(&services->company, job->visit,
                  wants_neighbours ? &job->conclusion.neighbours : NULL, arena);
    if (job->was_granted) {
        audit_job_end(job->name.text, &job->ticket, exit, job->cancelled || !job->owner);
        policy_on_job_ended(services->policy, &job->ticket, ending.kind, result->survived_kill);
    } else {
        queue_remove(services->queue, &job->ticket);
    }
    if (job->ticket.stuck)
        services->on_job_over(services->context);
    if (gauge_end(&job->gpu_need.reading, ending.code != 0, on_measured, job))
        on_measured(job);
}

static void on_gone(void *context)
{
    struct job *job = context;
    job->processes_remain = false;
    queue_remove(job->services->queue, &job->ticket);
    free_if_done(job);
}

static void on_waiting_for_file(void *context, bool is_waiting)
{
    struct job *job = context;
    job->awaits_file = is_waiting;
    follow_waits(job);
}

static void on_file_failed(void *context, Rrun__Exit__Outcome outcome, const struct error *err)
{
    struct job *job = context;
    conclusion_set_fault(&job->conclusion, outcome, err->text);
    if (job->sandbox)
        sandbox_kill(job->sandbox);
    layers_note_error(job->services->layers, err);
}

static int serve_roots(struct job *job, struct sandbox_spec *spec, struct error *err)
{
    static const struct demand_handlers handlers = { on_waiting_for_file, on_file_failed };
    if (!job->tree->parts.roots.count || sandbox_copies_tree(spec->level))
        return 0;
    job->client = demand_client_new(job->owner->demand, job->tree, spec, &handlers, job, err);
    return job->client ? 0 : -1;
}

/* Ends the job if it gives false. */
static bool build_sandbox(struct job *job, device_set devices)
{
    static const struct sandbox_handlers handlers = { on_started, on_ended, on_gone };
    const struct isolation *isolation = job->services->isolation;
    struct sandbox_spec spec;
    struct error err;
    int stdio[3] = { -1, -1, -1 };

    bool refused = request_to_spec(&job->request, job->tree, devices, &spec, &err) < 0;
    spec.home = jit_use_folder(job->preparation.jit);
    if (!refused && serve_roots(job, &spec, &err) == 0 &&
        streams_open(&job->streams, job->request.start, isolation->sandbox.uid, stdio, &err) == 0)
        job->sandbox = sandbox_new(isolation->factory, &spec, stdio, &handlers, job, &err);
    spec_clear(&spec);
    for (int i = 0; i < 3; i++)
        fd_close(&stdio[i]);
    if (!job->sandbox) {
        end_early(job, refused ? RRUN__EXIT__OUTCOME__REFUSED : RRUN__EXIT__OUTCOME__FAULT,
                  err.text);
        return false;
    }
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
    if (!sandbox_uses_disk(job->services->isolation->factory,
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

/* `reason` is NULL if its own controller asked for it. A test that has ended keeps its verdict. */
static void oust(void *context, Rrun__Exit__Outcome outcome, const char *reason)
{
    struct job *job = context;
    if (job->has_ended)
        return;
    if (!job->was_granted) {
        end_early(job, outcome, reason);
        return;
    }
    if (reason)
        job->ousted_for = arena_strdup(&job->request.arena, reason);
    job->cancelled = true;
    sandbox_kill(job->sandbox);
}

static void on_prepared(void *context)
{
    struct job *job = context;
    if (!job->owner)
        free_if_done(job);
    else if (job->preparation.fault)
        end_early(job, job->preparation.failure, job->preparation.fault);
    else
        queue_set_ready(job->services->queue, &job->ticket);
}

static void prepare(struct job *job)
{
    job->preparation =
        (struct preparation){ .job = { job->request.start, &job->request.environment, job->tree },
                              .workers = job->owner->caller->workers,
                              .jit_call = job->owner->jit,
                              .done = on_prepared,
                              .context = job };
    preparation_follow_tree(&job->preparation);
}

void jobs_on_tree_settled(struct jobs *jobs, const struct tree *tree)
{
    struct job *job, *next;
    HASH_ITER(hh, jobs->by_id, job, next)
        if (job->tree == tree)
            preparation_follow_tree(&job->preparation);
}

static struct job *find_job(struct jobs *jobs, uint32_t id)
{
    struct job *job;
    HASH_FIND(hh, jobs->by_id, &id, sizeof id, job);
    return job;
}

/* `probe` is the one whose turn the job takes, or NULL. */
static void admit(struct job *job, struct job *probe)
{
    const Rrun__Start *start = job->request.start;
    const struct peer *peer = job->owner->peer;
    struct queue *queue = job->services->queue;
    Rrun__Exit__Outcome outcome;
    struct error err;
    if (request_admit(&job->request, job->services->config, &outcome, &err) < 0) {
        end_early(job, outcome, err.text);
        return;
    }
    if (peer_check_job(peer, start->priority, job->services->config, &err) < 0) {
        end_early(job, RRUN__EXIT__OUTCOME__REFUSED, err.text);
        return;
    }
    job->ticket =
        (struct ticket){ .claim = job->request.claim,
                         .turn = { &peer->account->user, start->priority, start->in_suite },
                         .name = text_of(start->name.len ? start->name : start->program),
                         .caller = start->caller,
                         .probe = start->probe,
                         .on_granted = start->probe ? on_probe_granted : on_granted,
                         .on_waiting = on_waiting,
                         .on_near = on_near,
                         .on_ousted = oust,
                         .with_rules = start->n_apart ? start : NULL,
                         .context = job };
    gpu_need_expect(&job->gpu_need, start, &job->ticket, queue->devices, job->services->peaks);
    if (probe)
        queue_hand_over(queue, &probe->ticket, &job->ticket);
    else
        queue_add(queue, &job->ticket);
    if (start->probe)
        queue_set_ready(queue, &job->ticket);
    else
        prepare(job);
}

static struct job *add_job(struct jobs *jobs, uint32_t id)
{
    struct job_services *services = jobs->services;
    struct job *job = xalloc(sizeof *job);
    *job = (struct job){ .id = id,
                         .name = random_hex(JOB_NAME_DIGITS),
                         .services = services,
                         .owner = jobs,
                         .request = { .isolation = services->isolation,
                                      .devices = services->queue->devices,
                                      .arena.shared_bytes = jobs->caller->held_bytes } };
    streams_init(&job->streams, jobs->caller, id, conclude, follow_waits, job);
    conclusion_init(&job->conclusion);
    HASH_ADD(hh, jobs->by_id, id, sizeof job->id, job);
    services->job_count++;
    return job;
}

int jobs_on_start(struct jobs *jobs, const struct frame *frame, struct error *err)
{
    if (find_job(jobs, frame->id))
        return error_set(err, 0, "job %u was started twice", frame->id);
    if (HASH_COUNT(jobs->by_id) >= JOBS_PER_SESSION_MAX)
        return error_set(err, 0, "a session may have at most %d jobs", JOBS_PER_SESSION_MAX);
    struct job *job = add_job(jobs, frame->id);
    const Rrun__Start *start = job->request.start = frame_unpack(frame, &job->request.arena, err);
    if (!start)
        return -1;
    if (!start->probe && !(job->tree = trees_find(jobs->trees, start->tree)))
        return error_set(err, 0, "job %u names tree %u, which was not sent", job->id, start->tree);
    struct job *probe = start->in_place_of && start->in_place_of != job->id
                            ? find_job(jobs, start->in_place_of)
                            : NULL;
    probe = probe && probe->request.start->probe ? probe : NULL;
    admit(job, probe);
    if (probe)
        end_early(probe, RRUN__EXIT__OUTCOME__CANCELLED, NULL);
    return 0;
}

static void on_signal(struct job *job, const Rrun__Signal *signal)
{
    if (job->was_granted && job->processes_remain && signal->number < NSIG)
        sandbox_signal(job->sandbox, (int)signal->number, signal->to_group);
}

static void on_deadline(struct job *job, const Rrun__Deadline *deadline)
{
    if (!job->sandbox || !sandbox_restart_clock(job->sandbox, deadline->timeout_ms))
        return;
    job->request.limits.timeout_ms = deadline->timeout_ms;
    snprintf(job->timeout_name, sizeof job->timeout_name, "%s", text_of(deadline->name));
}

static void on_cancel(struct job *job, const Rrun__Cancel *cancel)
{
    if (!job->was_granted || !cancel->only_if_waiting)
        oust(job, RRUN__EXIT__OUTCOME__CANCELLED, NULL);
}

static void on_partners(struct job *job, const Rrun__Partners *partners)
{
    queue_set_partners(job->services->queue, &job->ticket, partners->callers, partners->n_callers);
}

int jobs_on_order(struct jobs *jobs, const struct frame *frame, struct error *err)
{
    auto_arena struct arena arena = { 0 };
    const void *order = frame_unpack(frame, &arena, err);
    struct job *job = find_job(jobs, frame->id);
    if (!order || !job)
        return order ? 0 : -1;
    if (frame->type == RRUN__FRAME__SIGNAL)
        on_signal(job, order);
    else if (frame->type == RRUN__FRAME__RESIZE)
        streams_resize(&job->streams, order);
    else if (frame->type == RRUN__FRAME__DEADLINE)
        on_deadline(job, order);
    else if (frame->type == RRUN__FRAME__CANCEL)
        on_cancel(job, order);
    else if (frame->type == RRUN__FRAME__PARTNERS)
        on_partners(job, order);
    return 0;
}

void jobs_abandon(struct jobs *jobs)
{
    struct job *job, *next;
    HASH_ITER(hh, jobs->by_id, job, next)
        detach(job);
}
