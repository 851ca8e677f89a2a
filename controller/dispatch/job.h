/* A job is one Start to its Exit: its plan, its files and its streams. `struct jobs` is all the
 * jobs on one link. Nothing here knows what is queued, or what follows from a job's end. */
#pragma once

#include "controller/dispatch/fit.h"
#include "controller/dispatch/outcome.h"
#include "controller/links/runner_link.h"
#include "controller/plan/plan.h"

enum job_state {
    JOB_SENT,
    JOB_WAITING, /* for a share */
    JOB_STARTING,
    JOB_RUNNING
};

/* How it went. It lives as long as the job. */
struct job_report {
    struct outcome outcome; /* all but its kind */
    size_t runner_index;
    struct fit fit;
    enum job_state state; /* how far it got */
    bool was_recalled, link_was_lost;
    bool is_void;       /* no Exit came, or the controller has a reason not to trust it */
    bool changed_files; /* the caller's own, so it must not run again */
};

/* None is called from within a job_ function. */
struct job_handlers {
    void (*on_planned)(void *owner);                   /* only if job_plan() left it unplanned */
    void (*on_waiting)(void *owner, const char *host); /* the job, or one of its probes */
    /* A probe has been answered. Gives whether the job is to be sent there. */
    bool (*on_turn)(void *owner);
    void (*on_running)(void *owner, const struct outcome *so_far, struct task_streams *ret);
    /* The last call, after all output and files. The owner frees the job, in it or later. */
    void (*on_ended)(void *owner, const struct job_report *report);
};

/* Of the jobs that are `kept_apart`, a link has room for only one. The placement must
 * outlive the job. */
struct job *job_new(const struct placement *placement, bool is_kept_apart,
                    const struct job_handlers *handlers, void *owner);
/* For a job that has ended or was never sent. Takes NULL. */
void job_free(struct job *job);
struct arena *job_arena(struct job *job);
void *job_owner(const struct job *job);

/* As task_measure(). */
void job_measure(struct job *job, uint64_t before_bytes);
void job_plan(struct job *job, struct planner *planner, const struct plan_request *request);
/* NULL while it is being made. The job can be sent unless it has an error. */
const struct plan *job_planned(const struct job *job);

/* The standing is borrowed, and may change. `on_room` is called when one has left. */
struct jobs *jobs_new(struct runner_link *link, const struct standing *runner,
                      struct workspace *workspace, loop_callback *on_room, void *context);
/* Ends the jobs that are left as lost for that reason, and uses the link no more. Takes NULL. */
void jobs_free(struct jobs *jobs, const char *reason);
int jobs_on_frame(struct jobs *jobs, const struct frame *frame, struct error *err);

void job_send(struct job *job, struct jobs *jobs, struct fit fit);
/* Asks for a turn there, with no files. */
void job_probe(struct job *job, struct jobs *jobs, struct fit fit);
bool job_is_probing(const struct job *job, const struct jobs *jobs);
/* Asks for it back, or kills it. Either way its Exit follows. */
void job_recall(struct job *job, bool only_if_waiting);
/* Gives whether the job is known to run. An agent drops a message that comes before that. */
bool job_tell(const struct job *job, void *message);
/* Tells each runner where it waits that these processes are in one pipeline with this one. Gives
 * the name of a runner that will ignore it, or NULL. */
const char *job_name_partners(const struct job *job, const pid_t *pids, size_t count);

/* How far a runner is filled. */
enum job_depth {
    DEPTH_RUNNING = 1, /* with what it can run at once */
    DEPTH_AHEAD = 2    /* with as much again, waiting */
};

size_t jobs_count(const struct jobs *jobs);
bool jobs_have_room(const struct jobs *jobs, struct fit fit, bool is_kept_apart,
                    enum job_depth depth);
/* Walks those that wait for a share and have not been recalled, from and to NULL. */
struct job *jobs_next_waiting(const struct jobs *jobs, const struct job *after);
bool jobs_have_probes(const struct jobs *jobs);
/* Asks for those back that do not run yet and might get what is now banned, and drops such probes.
 */
void jobs_recall_banned(struct jobs *jobs);
void jobs_kill_all(struct jobs *jobs);
/* Ends them without waiting for their Exits. */
void jobs_abandon(struct jobs *jobs, const char *reason);
