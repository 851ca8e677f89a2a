/* What the files of this folder share.
 *
 *     lane.c      waiting tasks, grouped by where they may run
 *     runner.c    a host through its losses and returns
 *     schedule.c  which task goes to which runner
 *     stranded.c  when a task that no runner can take is given up
 *     launch.c    one attempt on the wire
 *     settle.c    what follows from an attempt's end */
#pragma once

#include "controller/dispatch/fit.h"

#include <uthash.h>

struct task {
    struct dispatch *dispatch;
    struct lane *lane;
    struct launch *launch; /* a single program's is made before it has a runner */
    const struct task_handlers *handlers;
    void *context;
    uint64_t expected_ms, order;
    char *setback;  /* why the last runner did not run it */
    uint32_t place; /* in its lane's heap, while `queued` */
    uint8_t faults, hosts_lost, moves;
    bool queued, cancelled;
    bool has_pin_conflict, was_refused; /* with some runner's pins; for any other reason */
};

struct lane {
    char *key;
    struct arena arena;
    struct placement placement;
    /* A lane for tasks that a runner failed or refused is its parent less that runner. */
    struct lane *parent;
    const struct runner *excluded;
    bool may_return; /* to the parent, if no other runner is left */
    bool suspects;   /* each of its tasks was running on a host that was lost */
    ARRAY(struct task *) heap;
    struct known_fit {
        struct fit fit;
        unsigned generation;
    } * fits; /* by runner */
    TAILQ_ENTRY(lane) in_waiting;
    UT_hash_handle hh;
};

struct runner {
    struct dispatch *dispatch;
    const struct address *address;
    struct runner_link *host;
    struct supplier *supplier;
    bool ready, tried, resting, changed, warned;
    struct standing standing;
    unsigned generation; /* of `standing` */
    char *down_reason, *service_reason, *ban_reason, *fault_reason;
    uint64_t absent_since_ms, failing_since_ms;
    unsigned failed_dials, faults_in_row;
    struct watch redial, rest;
    TAILQ_HEAD(, launch) launches;
    TAILQ_ENTRY(runner) in_changed;
};

struct launch {
    struct task *task;
    struct runner *runner; /* NULL until it is sent */
    uint32_t id;
    struct plan plan;
    struct arena arena;
    struct fit fit;
    enum {
        LAUNCH_SENT,
        LAUNCH_WAITING,
        LAUNCH_STARTING,
        LAUNCH_RUNNING
    } state;
    bool is_probe, recalled, ended, host_was_lost;
    bool changed_files; /* the caller's own, so it must not run again */
    struct delivery *delivery;
    struct sender *input;
    struct launch_output {
        struct launch *launch;
        struct receiver *receiver;
        struct flow_end end;
    } outputs[2];
    struct flow_end input_end;
    struct outcome outcome;
    struct strings notes;
    const char *fault; /* the controller's own reason not to trust the Exit */
    TAILQ_ENTRY(launch) in_runner;
};

struct dispatch {
    struct pool_settings pool;
    struct planner *planner;
    struct dispatch_settings settings;
    struct addresses addresses;
    struct runner *runners;
    size_t runner_count;
    char *require; /* all of --require, as one expression */
    struct arena arena;

    struct lane *lanes;
    TAILQ_HEAD(, lane) waiting; /* lanes that hold tasks */
    ARRAY(struct task *) cancelled;
    TAILQ_HEAD(, runner) changed;
    size_t task_count, launch_count;
    uint64_t last_order;
    uint32_t last_id;
    bool all_changed, may_start, any_answered, told_answered, cancelling, running;
    struct watch pass, start_anyway, review, cancel_deadline;
};

struct lane *lane_for(struct dispatch *dispatch, const struct placement *placement);
struct lane *lane_without(struct dispatch *dispatch, struct lane *lane, const struct runner *runner,
                          bool may_return);
struct lane *lane_of_suspects(struct dispatch *dispatch, struct lane *lane);
struct fit lane_fit(struct lane *lane, const struct runner *runner);
bool task_goes_before(const struct task *a, const struct task *b);
void lane_add(struct lane *lane, struct task *task);
void lane_remove(struct task *task);
void lanes_free(struct dispatch *dispatch);

void runner_open(struct runner *runner, struct dispatch *dispatch, const struct address *address);
void runner_close(struct runner *runner);
void runner_on_standing_changed(struct runner *runner);
/* Pauses a runner that fails again and again. Gives whether this is the first fault of a row. */
bool runner_on_fault(struct runner *runner, const char *reason);
void runner_on_success(struct runner *runner);
/* Why it cannot take all tests just now, or NULL. */
const char *runner_trouble(const struct runner *runner);

void stranded_review(struct dispatch *dispatch);

void schedule_init(struct dispatch *dispatch);
/* Asks for a pass: for one runner that may have room, or with NULL for everything. */
void schedule_soon(struct dispatch *dispatch, struct runner *runner);
/* A probe's turn has come, or it has ended. */
void schedule_on_probe(struct launch *probe, bool is_free);

/* Gives NULL if the task could not be planned, and has ended. */
struct launch *launch_plan(struct task *task);
void launch_send(struct launch *launch, struct runner *runner, struct fit fit);
void launch_send_probe(struct task *task, struct runner *runner, struct fit fit);
void launch_recall(struct launch *launch, bool only_if_waiting);
int launch_on_frame(struct runner *runner, const struct frame *frame, struct error *err);
/* No Exit will come. */
void launch_abandon(struct launch *launch, const char *reason);
void launch_free(struct launch *launch);
void launches_drop_probes(struct dispatch *dispatch);

/* Ends the launch's task or queues it again, and frees the launch. */
void settle_launch(struct launch *launch);
void settle_task(struct task *task, enum outcome_kind kind, const char *reason);
