/* Watches every process of a test with ptrace, for the sake of a snapshot when one dies.
 *
 * A thread stops only for a signal, a new thread or process, and its exit. Each stop costs two
 * context switches, so in a storm of signals or of new threads the tracer sets a tripwire and lets
 * those threads go for a while. It also lets go of a thread that the test wants to trace itself, as
 * debuggers and LeakSanitizer do. The seccomp filter tells it of the calls that matter then. */
#pragma once

#include "sandbox/crash/core.h"
#include "sandbox/crash/detour.h"
#include "sandbox/crash/snapshot.h"
#include "sandbox/filter.h"

enum storm {
    STORM_NONE,
    STORM_OF_THREADS, /* the thread's new threads are not to be traced */
    STORM_OF_SIGNALS  /* the thread is to be let go */
};

struct tracee {
    pid_t tid;
    struct last_signal last;
    struct restart restart;
    unsigned signals;
    unsigned thread_stops; /* for its whole process's threads, counted in the first one */
    bool was_let_go;       /* behind a tripwire */
    bool has_own_traps;    /* so its next ones are spared the search for their reason */
    enum storm storm;      /* acted on at the stop that the tracer has asked for */
};

struct tracer {
    struct snapshots snapshots;
    struct detours detours;
    struct core core;
    ARRAY(struct tracee) known; /* those that have had a signal or a new thread */
    uint64_t signal_count;
    unsigned recent_stops; /* of all threads, since `recent_ms` */
    uint64_t recent_ms;
    uint64_t return_ms;  /* when to take the threads that are not traced because of a storm, or 0 */
    bool misses_threads; /* some thread's new threads are not traced from their start */
    bool skipped_breakpoint;
    bool holds_calls;    /* the test makes calls that a signal must not cut short */
    bool lacks_tripwire; /* a thread was let go without one */
    bool test_traces;    /* the test has tracers of its own */
    bool ending;         /* SIGTERM and SIGKILL are now the init's own work */
};

/* The process must not have run any of the test's code yet. */
int tracer_start(struct tracer *tracer, pid_t test_pid);
/* Traces a thread again that was let go, unless it has another tracer. */
void tracer_take(pid_t tid);
/* For each call that is held for its path: whether it may wait by itself once it goes on. A signal
 * then ends it as it would bare. */
void tracer_note_wait(struct tracer *tracer, const struct held_call *call, bool may_wait);
/* Takes each result of waitpid(). */
void tracer_on_status(struct tracer *tracer, pid_t tid, int status);
/* Takes each call that the filter holds and does not deny, before it goes on. */
void tracer_on_call(struct tracer *tracer, const struct held_call *call);
/* To be called at `return_ms`. */
void tracer_return(struct tracer *tracer);
void tracer_on_timeout(struct tracer *tracer);
