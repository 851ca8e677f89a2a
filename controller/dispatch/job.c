#include "controller/dispatch/job.h"

#include "controller/dispatch/cores.h"
#include "controller/dispatch/start.h"
#include "controller/dispatch/streams.h"
#include "controller/files/serve/delivery.h"
#include "controller/plan/omissions.h"
#include "proto/ending.h"

#include <stdlib.h>

struct probe {
    struct job *job;
    struct jobs *jobs;
    uint32_t id;
    struct fit fit;
    TAILQ_ENTRY(probe) in_job, in_jobs;
};

struct job {
    const struct job_handlers *handlers;
    void *owner;
    const struct placement *placement;
    uint64_t gpu_before_bytes;
    bool wants_gpu_peak, is_kept_apart, is_planned;
    bool is_over; /* on the runner; its files and output may still be on their way */
    struct plan plan;
    struct arena arena;
    TAILQ_HEAD(, probe) probes;
    struct jobs *jobs; /* from when it is sent until its files are in place */
    uint32_t id;
    struct delivery *delivery;
    struct job_streams *streams;
    struct core_file *core;
    struct job_report report;
    struct strings notes;
    TAILQ_ENTRY(job) in_jobs;
};

struct jobs {
    struct runner_link *link; /* NULL once it is lost */
    const struct standing *runner;
    struct supplier *supplier;
    loop_callback *on_room;
    void *context;
    TAILQ_HEAD(, job) list;
    TAILQ_HEAD(, probe) probes;
    size_t count;
    uint32_t last_id;
};

struct job *job_new(const struct placement *placement, bool is_kept_apart,
                    const struct job_handlers *handlers, void *owner)
{
    struct job *job = xalloc(sizeof *job);
    *job = (struct job){ .handlers = handlers,
                         .owner = owner,
                         .placement = placement,
                         .is_kept_apart = is_kept_apart,
                         .report.outcome = { .devices = "", .notes = &job->notes } };
    TAILQ_INIT(&job->probes);
    return job;
}

struct arena *job_arena(struct job *job)
{
    return &job->arena;
}

void *job_owner(const struct job *job)
{
    return job->owner;
}

static void on_planned(void *context)
{
    struct job *job = context;
    job->is_planned = true;
    job->handlers->on_planned(job->owner);
}

void job_measure(struct job *job, uint64_t before_bytes)
{
    job->wants_gpu_peak = true;
    job->gpu_before_bytes = before_bytes;
}

void job_plan(struct job *job, struct planner *planner, const struct plan_request *request)
{
    job->is_planned = plan_begin(planner, request, &job->plan, on_planned, job);
}

const struct plan *job_planned(const struct job *job)
{
    return job->is_planned ? &job->plan : NULL;
}

static void send_cancel(const struct jobs *jobs, uint32_t id, bool only_if_waiting)
{
    Rrun__Cancel cancel = RRUN__CANCEL__INIT;
    cancel.only_if_waiting = only_if_waiting;
    if (jobs->link)
        runner_link_send(jobs->link, id, &cancel);
}

static void probe_free(struct probe *probe)
{
    TAILQ_REMOVE(&probe->job->probes, probe, in_job);
    TAILQ_REMOVE(&probe->jobs->probes, probe, in_jobs);
    free(probe);
}

static void probe_withdraw(struct probe *probe)
{
    send_cancel(probe->jobs, probe->id, false);
    probe_free(probe);
}

static void withdraw_probes(struct job *job)
{
    list_each_safe(probe, &job->probes, in_job)
        probe_withdraw(probe);
}

void job_free(struct job *job)
{
    if (!job)
        return;
    withdraw_probes(job);
    plan_clear(&job->plan);
    strings_clear(&job->notes);
    arena_clear(&job->arena);
    free(job);
}

static void place(struct job *job, const struct standing *runner, struct fit fit,
                  Rrun__Start *start)
{
    start_place(start, job->placement, runner, fit, &job->arena);
    if (fit.gpus) {
        start->placement->gpu_memory_before_bytes = job->gpu_before_bytes;
        start->placement->wants_gpu_peak = job->wants_gpu_peak;
    }
}

void job_send(struct job *job, struct jobs *jobs, struct fit fit)
{
    withdraw_probes(job);
    job->jobs = jobs;
    job->id = ++jobs->last_id;
    job->report.runner_index = jobs->runner->index;
    job->report.fit = fit;
    job->report.outcome.site = jobs->runner->sites.host;
    TAILQ_INSERT_TAIL(&jobs->list, job, in_jobs);
    jobs->count++;
    Rrun__Start *start = &job->plan.start;
    place(job, jobs->runner, fit, start);
    start_choose_level(start, job->placement, jobs->runner, &jobs->link->address->settings);
    start_note_old_agent(start, job->placement, jobs->runner, fit, &job->notes);
    if (job->plan.inputs)
        job->delivery = delivery_new(jobs->supplier, job->plan.inputs, job->id, start);
    runner_link_send(jobs->link, job->id, start);
}

bool job_is_probing(const struct job *job, const struct jobs *jobs)
{
    const struct probe *probe;
    TAILQ_FOREACH(probe, &job->probes, in_job)
        if (probe->jobs == jobs)
            return true;
    return false;
}

void job_probe(struct job *job, struct jobs *jobs, struct fit fit)
{
    struct probe *probe = xalloc(sizeof *probe);
    *probe = (struct probe){ .job = job, .jobs = jobs, .id = ++jobs->last_id, .fit = fit };
    TAILQ_INSERT_TAIL(&job->probes, probe, in_job);
    TAILQ_INSERT_TAIL(&jobs->probes, probe, in_jobs);
    Rrun__Start start = RRUN__START__INIT;
    start.probe = true;
    start.priority = job->plan.start.priority;
    start.name = job->plan.start.name;
    place(job, jobs->runner, fit, &start);
    runner_link_send(jobs->link, probe->id, &start);
}

void job_recall(struct job *job, bool only_if_waiting)
{
    if (!job->jobs || job->is_over || (job->report.was_recalled && only_if_waiting))
        return;
    job->report.was_recalled = true;
    send_cancel(job->jobs, job->id, only_if_waiting);
}

bool job_tell(const struct job *job, void *message)
{
    if (!job->jobs || !job->jobs->link || job->is_over)
        return false;
    runner_link_send(job->jobs->link, job->id, message);
    return job->report.state == JOB_RUNNING;
}

static bool knows_partners(const struct jobs *jobs)
{
    return message_list_has(jobs->link->hello, abilities, "partners");
}

const char *job_name_partners(const struct job *job, const pid_t *pids, size_t count)
{
    auto_free uint64_t *callers = xalloc(count * sizeof *callers);
    Rrun__Partners partners = RRUN__PARTNERS__INIT;
    for (partners.callers = callers; partners.n_callers < count; partners.n_callers++)
        callers[partners.n_callers] = start_caller_of(pids[partners.n_callers]);
    job_tell(job, &partners);
    const struct jobs *too_old =
        job->jobs && job->jobs->link && !knows_partners(job->jobs) ? job->jobs : NULL;
    const struct probe *probe;
    TAILQ_FOREACH(probe, &job->probes, in_job) {
        runner_link_send(probe->jobs->link, probe->id, &partners);
        too_old = knows_partners(probe->jobs) ? too_old : probe->jobs;
    }
    return too_old ? too_old->runner->name : NULL;
}

static void leave_link(struct job *job)
{
    struct jobs *jobs = job->jobs;
    if (!jobs)
        return;
    job->jobs = NULL;
    TAILQ_REMOVE(&jobs->list, job, in_jobs);
    jobs->count--;
    jobs->on_room(jobs->context);
}

static void report_if_done(struct job *job)
{
    if (!job->streams && !job->delivery && !job->core)
        job->handlers->on_ended(job->owner, &job->report);
}

static void on_drained(void *context)
{
    struct job *job = context;
    job_streams_free(job->streams);
    job->streams = NULL;
    report_if_done(job);
}

static void on_core_ended(void *context)
{
    struct job *job = context;
    job->core = NULL;
    report_if_done(job);
}

/* The first reason stands. */
static void make_void(struct job *job, const char *reason)
{
    if (!job->report.is_void)
        job->report.outcome.reason = arena_strdup(&job->arena, reason);
    job->report.is_void = true;
}

/* A job counts against its runner and -j until here, so that its owner hears of its end before the
 * next one takes its place. */
static void on_delivered(void *context)
{
    struct job *job = context;
    if (job->delivery) {
        if (delivery_fault(job->delivery))
            make_void(job, delivery_fault(job->delivery));
        strings_add_all(&job->notes, delivery_notes(job->delivery));
        job->report.changed_files = delivery_has_applied(job->delivery);
        delivery_free(job->delivery);
        job->delivery = NULL;
    }
    leave_link(job);
    report_if_done(job);
}

static void end(struct job *job)
{
    job->is_over = true;
    if (core_file_end(job->core, job->report.outcome.exit, &job->notes, &job->arena, on_core_ended,
                      job))
        job->core = NULL;
    if (job->streams && job_streams_finish(job->streams)) {
        job_streams_free(job->streams);
        job->streams = NULL;
    }
    if (!job->delivery || delivery_end(job->delivery, job->report.outcome.exit, on_delivered, job))
        on_delivered(job);
}

static void on_running(struct job *job, const Rrun__Progress *progress)
{
    struct outcome *outcome = &job->report.outcome;
    const struct sites *sites = &job->jobs->runner->sites;
    auto_strings struct strings ids = { 0 };
    message_get_list(progress, devices, &ids);
    for (size_t i = 0; ids.count && i < sites->device_count; i++)
        if (string_is(sites->devices[i].device, ids.items[0]))
            outcome->site = &sites->devices[i];
    auto_free char *joined = strings_join(&ids, ",");
    outcome->devices = arena_strdup(&job->arena, joined);
    outcome->job = arena_strdup(&job->arena, text_of(progress->job));
    job->report.state = JOB_RUNNING;
    job->report.was_recalled = false;

    struct task_streams ends = { .input.fd = -1, .output.fd = -1, .errors.fd = -1 };
    job->handlers->on_running(job->owner, outcome, &ends);
    job->streams = job_streams_new(job->jobs->link, job->id, job->plan.start.has_input, &ends,
                                   on_drained, job);
    if (job->plan.start.core && ends.core_beside)
        job->core = core_file_new(job->jobs->link, job->id, ends.core_beside, outcome->job);
    if (job->delivery)
        delivery_on_running(job->delivery, ends.written_folder);
}

static void on_progress(struct job *job, const Rrun__Progress *progress)
{
    if (job->report.state == JOB_RUNNING)
        return;
    if (progress->state == RRUN__PROGRESS__STATE__WAITING) {
        job->report.state = JOB_WAITING;
        job->handlers->on_waiting(job->owner, job->jobs->runner->name);
    } else if (progress->state == RRUN__PROGRESS__STATE__STARTING) {
        job->report.state = JOB_STARTING;
    } else if (progress->state == RRUN__PROGRESS__STATE__RUNNING) {
        on_running(job, progress);
    }
}

static int on_job_frame(struct job *job, const struct frame *frame, struct error *err)
{
    auto_arena struct arena arena = { 0 };
    bool is_exit = frame->type == RRUN__FRAME__EXIT;
    const void *message = frame_unpack(frame, is_exit ? &job->arena : &arena, err);
    if (!message)
        return -1;
    if (!is_exit) {
        on_progress(job, message);
        return 0;
    }
    const Rrun__Exit *exit = job->report.outcome.exit = message;
    job->report.outcome.reason = exit->reason.len ? text_of(exit->reason) : NULL;
    message_get_list(exit, notes, &job->notes);
    struct omissions *omissions =
        job->delivery && !ending_is_clean(ending_of(exit)) ? plan_omissions(&job->plan) : NULL;
    if (omissions)
        delivery_set_guess(job->delivery,
                           (struct delivery_guess){ omissions_name, omissions_free, omissions });
    end(job);
    return 0;
}

static int on_probe_frame(struct probe *probe, const struct frame *frame, struct error *err)
{
    auto_arena struct arena arena = { 0 };
    const void *message = frame_unpack(frame, &arena, err);
    if (!message)
        return -1;
    const Rrun__Progress *progress = frame->type == RRUN__FRAME__PROGRESS ? message : NULL;
    struct job *job = probe->job;
    struct jobs *jobs = probe->jobs;
    if (progress && progress->state == RRUN__PROGRESS__STATE__WAITING) {
        job->handlers->on_waiting(job->owner, jobs->runner->name);
    } else if (job->handlers->on_turn(job->owner)) {
        /* If the probe failed, the job itself finds out why. */
        job->plan.start.in_place_of = progress ? probe->id : 0;
        struct fit fit = probe->fit;
        probe_free(probe);
        job_send(job, jobs, fit);
    }
    return 0;
}

int jobs_on_frame(struct jobs *jobs, const struct frame *frame, struct error *err)
{
    if (frame->type >= RRUN__FRAME__TREE && frame->type < RRUN__FRAME__START)
        return supplier_on_frame(jobs->supplier, frame, err);
    if (frame->type != RRUN__FRAME__PROGRESS && frame->type != RRUN__FRAME__EXIT)
        return 0;
    struct job *job;
    TAILQ_FOREACH(job, &jobs->list, in_jobs)
        if (job->id == frame->id && !job->is_over)
            return on_job_frame(job, frame, err);
    struct probe *probe;
    TAILQ_FOREACH(probe, &jobs->probes, in_jobs)
        if (probe->id == frame->id)
            return on_probe_frame(probe, frame, err);
    return 0;
}

struct jobs *jobs_new(struct runner_link *link, const struct standing *runner,
                      struct workspace *workspace, loop_callback *on_room, void *context)
{
    struct jobs *jobs = xalloc(sizeof *jobs);
    *jobs = (struct jobs){ .link = link,
                           .runner = runner,
                           .supplier = supplier_new(workspace, link),
                           .on_room = on_room,
                           .context = context };
    TAILQ_INIT(&jobs->list);
    TAILQ_INIT(&jobs->probes);
    return jobs;
}

void jobs_abandon(struct jobs *jobs, const char *reason)
{
    for (struct job *job; (job = TAILQ_FIRST(&jobs->list));) {
        leave_link(job);
        if (job->is_over)
            continue;
        job->report.link_was_lost = !jobs->link;
        make_void(job, reason);
        end(job);
    }
}

void jobs_free(struct jobs *jobs, const char *reason)
{
    if (!jobs)
        return;
    jobs->link = NULL;
    list_each_safe(probe, &jobs->probes, in_jobs)
        probe_free(probe);
    jobs_abandon(jobs, reason);
    supplier_free(jobs->supplier);
    free(jobs);
}

size_t jobs_count(const struct jobs *jobs)
{
    return jobs->count;
}

bool jobs_have_room(const struct jobs *jobs, struct fit fit, bool is_kept_apart,
                    enum job_depth depth)
{
    unsigned load = 0;
    const struct job *job;
    TAILQ_FOREACH(job, &jobs->list, in_jobs) {
        struct fit taken = job->report.fit;
        if (is_kept_apart && job->is_kept_apart)
            return false;
        /* A job that waits for all of these devices shows that other users hold them. */
        if (depth == DEPTH_RUNNING && job->report.state == JOB_WAITING &&
            (taken.devices & fit.devices) == fit.devices)
            return false;
        if (!fit.gpus || (taken.gpus && !(taken.devices & ~fit.devices)))
            load += taken.weight;
    }
    return load < fit.capacity * depth;
}

struct job *jobs_next_waiting(const struct jobs *jobs, const struct job *after)
{
    struct job *job = after ? TAILQ_NEXT(after, in_jobs) : TAILQ_FIRST(&jobs->list);
    while (job && (job->report.state != JOB_WAITING || job->report.was_recalled || job->is_over))
        job = TAILQ_NEXT(job, in_jobs);
    return job;
}

bool jobs_have_probes(const struct jobs *jobs)
{
    return !TAILQ_EMPTY(&jobs->probes);
}

static bool might_get_banned(const struct standing *runner, struct fit fit)
{
    return runner->host_banned || (fit.devices & runner->banned);
}

void jobs_recall_banned(struct jobs *jobs)
{
    struct job *job;
    TAILQ_FOREACH(job, &jobs->list, in_jobs)
        if (job->report.state != JOB_RUNNING && might_get_banned(jobs->runner, job->report.fit))
            job_recall(job, true);
    list_each_safe(probe, &jobs->probes, in_jobs)
        if (might_get_banned(jobs->runner, probe->fit))
            probe_withdraw(probe);
}

void jobs_kill_all(struct jobs *jobs)
{
    struct job *job;
    TAILQ_FOREACH(job, &jobs->list, in_jobs)
        job_recall(job, false);
}
