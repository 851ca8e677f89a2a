/* A task, as its owner sees it. */
#pragma once

#include "controller/dispatch/outcome.h"
#include "controller/plan/plan.h"

/* None is called from within a dispatch_ or task_ function but dispatch_run(). Each may add and
 * cancel tasks. Those marked "may be NULL" aside, all are needed. */
struct task_handlers {
    /* Called for each job, when it is the next to be sent. `arena` lives as long as the job. */
    void (*describe)(void *context, struct plan_request *ret, struct arena *arena);
    void (*on_waiting)(void *context, const char *host); /* for a free share; may be NULL */
    void (*on_running)(void *context, const struct site *site, const char *job,
                       struct task_streams *ret);
    /* A runner failed a job, which may or may not have been running. Gives whether the task
     * may be tried again; if not, or if it cannot be, on_done follows with OUTCOME_LOST. */
    bool (*on_fault)(void *context, const struct outcome *outcome);
    /* The last call, after all output. The task is gone. */
    void (*on_done)(void *context, const struct outcome *outcome);
};

struct task;
/* Right after dispatch_add(): its Exit is to tell its peak of GPU memory. `before_bytes` is that of
 * earlier runs, or 0, and is set aside for it unless its placement declares a need. */
void task_measure(struct task *task, uint64_t before_bytes);
void task_cancel(struct task *task);
/* For a task that waits for a share: these processes are calls of one pipeline with this one, so it
 * may run on a share that one of them holds. Gives the name of a runner that is too old to allow
 * that, or NULL. */
const char *task_name_partners(struct task *task, const pid_t *pids, size_t count);
/* These three have no effect unless the task runs. The first says whether it is known to. */
bool task_signal(struct task *task, int signal_number, bool to_group);
void task_resize(struct task *task, unsigned rows, unsigned columns);
void task_restart_clock(struct task *task, uint64_t timeout_ms, const char *name);
