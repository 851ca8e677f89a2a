/* The controller's one queue. Hosts pull from it, longest first. It sends a task elsewhere when a
 * runner fails, and ends each task exactly once. What a test's own end means is its owner's job. */
#pragma once

#include "controller/model/site.h"
#include "controller/plan/plan.h"

/* Where a task may run, besides --require, --device and --exclusive. Strings may be NULL. */
struct placement {
    const char *require, *unsupported; /* expressions whose syntax was checked */
    int gpus;                          /* -1 leaves it to --gpus, and then to the host */
    bool exclusive;
    const char *host, *device, *kind; /* only there */
    const struct site *avoid; /* never there; for a device, other devices of its host will do */
};

enum outcome_kind {
    OUTCOME_RAN, /* exit->outcome is ENDED, TIMEOUT or OUT_OF_MEMORY */
    OUTCOME_NOT_FOUND,
    OUTCOME_NOT_EXECUTABLE,
    OUTCOME_PIN_CONFLICT, /* with the call's pins, or with those of every runner that fits */
    OUTCOME_NO_MATCH,     /* every host answered, and none could ever run it */
    OUTCOME_LOST,         /* no runner was left to give a verdict */
    OUTCOME_CANCELLED,
};

/* It and its strings live only as long as the handler runs; the site lives on. */
struct outcome {
    enum outcome_kind kind;
    const char *reason;          /* may have several lines; NULL only if the test simply ended */
    const struct site *site;     /* of its first device; NULL if it reached no host */
    const char *devices;         /* all that it held, between commas; "" for none */
    const char *job;             /* the runner's name for the attempt; NULL if it never ran */
    const Rrun__Exit *exit;      /* NULL if none came */
    const struct strings *notes; /* the runner's and the controller's */
};

/* Where a running attempt's streams go. `done` may be NULL, and `fd` starts out as -1. A `write`
 * that never fails with EAGAIN needs no descriptor. An output with neither is dropped. */
struct task_streams {
    struct flow_end input, output, errors;
    const char *written_folder; /* see delivery_on_running(); it is copied */
};

/* None is called from within a dispatch_ or task_ function but dispatch_run(). Each may add and
 * cancel tasks. Those marked "may be NULL" aside, all are needed. */
struct task_handlers {
    /* Called for each attempt, just before it is sent. `arena` lives as long as the attempt. */
    void (*describe)(void *context, struct plan_request *ret, struct arena *arena);
    void (*on_waiting)(void *context, const char *host); /* for a free share; may be NULL */
    void (*on_running)(void *context, const struct site *site, const char *job,
                       struct task_streams *ret);
    /* A runner failed an attempt, which may or may not have been running. Gives whether the task
     * may be tried again; if not, or if it cannot be, on_done follows with OUTCOME_LOST. */
    bool (*on_fault)(void *context, const struct outcome *outcome);
    /* The last call, after all output. The task is gone. */
    void (*on_done)(void *context, const struct outcome *outcome);
};

/* What a call says about where its tasks run. Borrows its lists. */
struct pool_settings {
    struct strings require; /* expressions whose syntax was checked */
    struct strings devices;
    int gpus; /* -1 if not given */
    bool exclusive;
    size_t jobs; /* 0 if not given */
    uint64_t wait_for_hosts_ms;
    bool quiet, verbose;
};

struct dispatch_settings {
    /* For one program: it takes the first share to come free on any host, waits for no host that
     * is down, and says nothing about hosts unless it must. */
    bool single;
    /* Every host has answered or failed, for the first time. May be NULL. Tasks that were added
     * before do not wait for it. */
    void (*on_answered)(void *context);
    /* A host was lost or came back. NULL prints it. */
    void (*on_notice)(void *context, const char *text);
    void *context;
};

/* Takes the addresses, and starts dialling. The planner must outlive the dispatcher. */
struct dispatch *dispatch_new(struct addresses *addresses, const struct pool_settings *pool,
                              struct planner *planner, const struct dispatch_settings *settings);
/* Runs the loop until no task is left, and `on_answered`, if any, was called. It may be called
 * again after adding more. */
void dispatch_run(struct dispatch *dispatch);
void dispatch_free(struct dispatch *dispatch);

/* `placement` is copied, and may be NULL. Tasks of one `expected_ms` keep their order. A waiting
 * task costs under 100 bytes. */
struct task *dispatch_add(struct dispatch *dispatch, const struct placement *placement,
                          uint64_t expected_ms, const struct task_handlers *handlers,
                          void *context);
/* Ends every task, and any that is added later, with OUTCOME_CANCELLED. Running ones are killed,
 * and their output still arrives. */
void dispatch_cancel_all(struct dispatch *dispatch);
void task_cancel(struct task *task);
/* These three have no effect unless the task runs. The first says whether it is known to. */
bool task_signal(struct task *task, int signal_number, bool to_group);
void task_resize(struct task *task, unsigned rows, unsigned columns);
void task_restart_clock(struct task *task, uint64_t timeout_ms, const char *name);

struct host_view {
    const char *name;
    const char *trouble; /* why it takes no tests just now, or NULL */
    /* Where a test runs by default: its devices, or itself if it has none. None if it has never
     * answered. */
    const struct site *sites;
    size_t site_count;
};
size_t dispatch_host_count(const struct dispatch *dispatch);
struct host_view dispatch_host(const struct dispatch *dispatch, size_t index);
/* Sends nothing more to the site, and takes back what waits for it. */
void dispatch_ban(struct dispatch *dispatch, const struct site *site, const char *reason);
/* Has the runner keep a job's files for `rrun repro`, although the job exited with 0. */
void dispatch_keep_record(struct dispatch *dispatch, const struct site *site, const char *job);

/* What a host must have for it, in words. */
char *placement_describe(const struct placement *placement, const struct strings *devices);
