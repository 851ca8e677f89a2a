/* The controller's one queue. Runners pull from it, longest first. It sends a task elsewhere when a
 * runner fails, and ends each task exactly once. What a test's own end means is its owner's job.
 *
 * This is the only header here that other folders use. Each module calls only those after it:
 * dispatch; schedule, stranded; tasks; queue, retry, runner; job; start, streams, cores; fit. */
#pragma once

#include "controller/dispatch/fit.h"
#include "controller/dispatch/settings.h"
#include "controller/dispatch/task.h"
#include "controller/links/address.h"

/* For a task that somebody is waiting for, on their own terminal. */
extern const struct dispatch_policy dispatch_for_program;

struct dispatch_settings {
    struct dispatch_policy policy;
    /* Every host has answered or failed, for the first time. May be NULL. Tasks that were added
     * before do not wait for it. */
    void (*on_answered)(void *context);
    /* A host was lost or came back. NULL prints it. */
    void (*on_notice)(void *context, const char *text);
    /* A task may be about to go to a runner: the last moment for dispatch_ban(). May be NULL. */
    void (*on_choosing)(void *context);
    void *context;
};

/* Takes the addresses, and starts dialling. The planner must outlive the dispatcher. */
struct dispatch *dispatch_new(struct addresses *addresses, const struct pool_settings *pool,
                              struct planner *planner, const struct dispatch_settings *settings);
/* Runs the loop until no task is left, and `on_answered`, if any, was called. It may be called
 * again after adding more. */
void dispatch_run(struct dispatch *dispatch);
/* Has dispatch_run() return although tasks are left, for work that is not for a running loop. */
void dispatch_pause(struct dispatch *dispatch);
void dispatch_free(struct dispatch *dispatch);

/* `placement` is copied, and may be NULL. Tasks of one `expected_ms` keep their order. A waiting
 * task costs about 100 bytes. */
struct task *dispatch_add(struct dispatch *dispatch, const struct placement *placement,
                          uint64_t expected_ms, const struct task_handlers *handlers,
                          void *context);
/* Ends every task, and any that is added later, with OUTCOME_CANCELLED. Running ones are killed,
 * and their output still arrives. */
void dispatch_cancel_all(struct dispatch *dispatch);
/* While it is held, waiting tasks are neither sent nor ended, and dispatch_run() does not return.
 * Jobs that were sent go on. */
void dispatch_hold(struct dispatch *dispatch, bool is_held);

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

struct site_list {
    const struct site **items;
    size_t count, capacity;
};
/* Adds the sites that could take a task by themselves just now, free or not. So there are none for
 * one that needs several devices. `placement` may be NULL. */
void dispatch_list_choices(struct dispatch *dispatch, const struct placement *placement,
                           struct site_list *out);
/* Sends nothing more to the site, and takes back what waits for it. */
void dispatch_ban(struct dispatch *dispatch, const struct site *site, const char *reason);
/* Sends a message that gets no answer, unless the link is lost. */
void dispatch_tell(struct dispatch *dispatch, const struct site *site, void *message);
/* For placement.driver: that of the driver which jobs of this variation bring, or NULL. */
const char *dispatch_driver_version(const struct dispatch *dispatch, const char *const *vary);
