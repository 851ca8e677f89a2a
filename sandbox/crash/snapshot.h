/* Raw copies of processes, taken in the moment that they die or hang. Taking one is cheap and reads
 * no file of the test's. describe.h turns them into stacks, and only if the test fails. */
#pragma once

#include "base/strings.h"
#include "sandbox/crash/maps.h"
#include "sandbox/crash/registers.h"
#include "sandbox/crash/report.h"

#include <signal.h>

/* The last signal that a thread got, and the fault that it had last, which a handler may have
 * passed on by raising the signal again. */
struct last_signal {
    uint64_t order;
    siginfo_t info, fault;
    uint64_t fault_sp;
};

struct thread_snapshot {
    pid_t id;
    const char *name, *state;
    struct registers registers;
    struct memory_copy stacks[2]; /* a signal handler may run on a stack of its own */
    bool may_stop;
    bool is_shown; /* or kept only to see whether it was in exit() */
};

struct process_snapshot {
    struct crash_process facts; /* all but the threads */
    struct maps maps;
    ARRAY(struct thread_snapshot) threads;
    uint64_t signal_order;
    bool is_complete, is_routine;
    struct arena arena;
};

struct snapshots {
    pid_t test_pid;
    ARRAY(struct process_snapshot *) list;
    unsigned dropped;
    struct strings libraries;
};

/* `tid` is stopped on its way out. `last` is NULL if it has never had a signal. */
void snapshots_add_dying(struct snapshots *all, pid_t tid, int signal_number,
                         const struct last_signal *last);
/* `pid` has been reaped. */
void snapshots_on_death(struct snapshots *all, pid_t pid, int status);
void snapshots_add_libraries(struct snapshots *all, pid_t pid);
/* Stops every thread that it can. The tracer's usual work lets them go on. */
void snapshots_add_living(struct snapshots *all);
