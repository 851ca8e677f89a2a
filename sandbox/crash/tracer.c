#include "sandbox/crash/tracer.h"

#include "base/clock.h"
#include "sandbox/crash/breakpoint.h"
#include "sandbox/crash/cause.h"
#include "sandbox/crash/stops.h"
#include "sandbox/crash/tripwire.h"
#include "sandbox/processes.h"

#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    STORM_STOPS = 200,      /* of the whole test, within STORM_WITHIN_MS */
    STORM_WITHIN_MS = 1000, /* long, since on a busy machine stops are slow, and hurt most */
    STORM_OWN_STOPS = 300,  /* of one thread, before a tripwire is worth its cost */
    STORM_AGAIN_STOPS = 8,  /* of a thread that has been let go before */
    ENDED_THREAD_STOPS = 3, /* its start, its exit and its death */
    STORM_AWAY_MS = 500,
    OTHER_STACK_AWAY_BYTES = 8 * 1024 * 1024,
    RELEASE_WAIT_MS = 2000,
    RELEASE_POLL_US = 50
};

enum {
    FOLLOW_PROCESSES = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXIT |
                       PTRACE_O_EXITKILL | PTRACE_O_TRACESYSGOOD,
    FOLLOW_ALL = FOLLOW_PROCESSES | PTRACE_O_TRACECLONE
};

static long seize(pid_t tid)
{
    return syscall(SYS_ptrace, (long)PTRACE_SEIZE, (long)tid, 0L, (long)FOLLOW_ALL, 0L,
                   (long)FILTER_OWN_CALL);
}

int tracer_start(struct tracer *tracer, pid_t test_pid)
{
    tracer->snapshots.test_pid = test_pid;
    return seize(test_pid) < 0 ? -1 : 0;
}

void tracer_take(pid_t tid)
{
    (void)seize(tid);
}

static void seize_all(void)
{
    auto_processes struct processes processes = { 0 };
    processes_list(&processes);
    array_each(pid, &processes.pids) {
        auto_processes struct processes threads = { 0 };
        process_list_threads(*pid, &threads);
        array_each(tid, &threads.pids)
            (void)seize(*tid);
    }
}

void tracer_return(struct tracer *tracer)
{
    /* A test that has a tracer of its own is left alone: that tracer may be just about to attach to
     * a thread that was let go for it. */
    if (tracer->return_ms && !tracer->test_traces)
        seize_all();
    tracer->return_ms = tracer->misses_threads ? clock_ms() + STORM_AWAY_MS : 0;
}

void tracer_on_timeout(struct tracer *tracer)
{
    seize_all();
    snapshots_add_living(&tracer->snapshots);
    tracer->ending = true;
}

static struct tracee *find(const struct tracer *tracer, pid_t tid)
{
    array_each(tracee, &tracer->known)
        if (tracee->tid == tid)
            return tracee;
    return NULL;
}

static void forget(struct tracer *tracer, pid_t tid)
{
    struct tracee *tracee = find(tracer, tid);
    if (tracee)
        *tracee = tracer->known.items[--tracer->known.count];
}

static struct tracee *get_to_know(struct tracer *tracer, pid_t tid)
{
    if (!find(tracer, tid))
        array_push(&tracer->known, (struct tracee){ .tid = tid });
    return find(tracer, tid);
}

void tracer_note_wait(struct tracer *tracer, const struct held_call *call, bool may_wait)
{
    struct tracee *tracee = may_wait ? get_to_know(tracer, call->tid) : find(tracer, call->tid);
    if (tracee)
        tracee->restart.waiting_call = may_wait ? call->number : 0;
    tracer->holds_calls = true;
}

static struct tracee *note_signal(struct tracer *tracer, pid_t tid)
{
    struct tracee *tracee = get_to_know(tracer, tid);
    struct last_signal *last = &tracee->last;
    struct registers registers;
    last->order = ++tracer->signal_count;
    (void)ptrace(PTRACE_GETSIGINFO, tid, 0L, &last->info);
    if (signal_is_fault(&last->info) && registers_read(tid, &registers)) {
        /* LLVM's handler runs on a stack of its own, and sends the very same fault again. */
        uint64_t sp = registers.values[ARCH_DWARF_SP];
        if (!last->fault_sp || last->fault.si_addr != last->info.si_addr ||
            LARGER(sp, last->fault_sp) - SMALLER(sp, last->fault_sp) < OTHER_STACK_AWAY_BYTES)
            last->fault_sp = sp;
        last->fault = last->info;
    } else {
        /* Python's handler of an abort runs on a stack of its own, and raises the signal again. */
        if (!last->fault_sp && last->info.si_signo == SIGABRT && registers_read(tid, &registers))
            last->fault_sp = registers.values[ARCH_DWARF_SP];
        registers_undo_interruption(tid, last->info.si_signo, &tracee->restart);
    }
    return tracee;
}

/* Counts a stop, and in a storm asks for the one that step_back() needs. */
static void count_stop(struct tracer *tracer, unsigned *own_stops, pid_t tid, enum storm storm)
{
    uint64_t now_ms = clock_ms();
    if (now_ms - tracer->recent_ms > STORM_WITHIN_MS) {
        tracer->recent_ms = now_ms;
        tracer->recent_stops = 0;
    }
    tracer->recent_stops++;
    ++*own_stops;
    const struct tracee *tracee = find(tracer, tid);
    bool is_storm = storm == STORM_OF_SIGNALS && tracee->was_let_go
                        ? *own_stops >= STORM_AGAIN_STOPS
                        : *own_stops >= STORM_OWN_STOPS && tracer->recent_stops >= STORM_STOPS;
    if (!is_storm || tracer->ending)
        return;
    *own_stops = 0;
    if (ptrace(PTRACE_INTERRUPT, tid, 0L, 0L) == 0)
        get_to_know(tracer, tid)->storm = storm;
}

static void on_exit_stop(struct tracer *tracer, pid_t tid)
{
    unsigned long message = 0;
    (void)ptrace(PTRACE_GETEVENTMSG, tid, 0L, &message);
    int status = (int)message, signal_number = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    const struct tracee *tracee = find(tracer, tid);
    if (tracer->ending && (signal_number == SIGTERM || signal_number == SIGKILL))
        return;
    core_on_dying(&tracer->core, tid, signal_number, tracee ? &tracee->last.info : NULL,
                  tracer->snapshots.test_pid);
    if (signal_number)
        snapshots_add_dying(&tracer->snapshots, tid, signal_number, tracee ? &tracee->last : NULL);
    else if (status && thread_is_first(tid))
        snapshots_add_libraries(&tracer->snapshots, tid);
}

/* Threads that come and go make a storm sooner than a pool, which costs only once. */
static void count_ended_thread(struct tracer *tracer, pid_t tid)
{
    get_to_know(tracer, thread_owner(tid))->thread_stops += ENDED_THREAD_STOPS;
    tracer->recent_stops += ENDED_THREAD_STOPS;
}

/* Gives the signal to pass on. */
static int on_signal(struct tracer *tracer, pid_t tid, int signal_number)
{
    struct tracee *tracee = note_signal(tracer, tid);
    /* SIGCHLD costs little beside the process that it tells of. A shell or a test driver has many,
     * and must stay traced for its children to be. */
    if (signal_number != SIGCHLD)
        count_stop(tracer, &tracee->signals, tid, STORM_OF_SIGNALS);
    if (signal_number != SIGTRAP || tracee->has_own_traps)
        return signal_number;
    tracee->has_own_traps = !breakpoint_skip_if_for_tracer(tid, &tracee->last.info);
    tracer->skipped_breakpoint |= !tracee->has_own_traps;
    return tracee->has_own_traps ? signal_number : 0;
}

/* Without a tripwire, a signal makes a held rename() fail with EINTR, and only in a traced thread
 * can the init start it again. That leaves signals that cannot come during a call. */
static bool can_go_without_tripwire(const struct tracer *tracer, const struct tracee *tracee)
{
    const siginfo_t *info = &tracee->last.info;
    bool is_raised =
        (info->si_code == SI_TKILL || info->si_code == SI_USER) && info->si_pid == tracee->tid;
    return !tracer->holds_calls && (signal_is_fault(info) || is_raised);
}

/* Gives false if the thread is no longer the caller's to restart. */
static bool step_back(struct tracer *tracer, struct tracee *tracee)
{
    pid_t tid = tracee->tid;
    bool lets_go = tracee->storm == STORM_OF_SIGNALS;
    tracee->storm = STORM_NONE;
    enum tripwire_result result = tripwire_set(tid);
    if (result == TRIPWIRE_DISTURBED)
        return false;
    if (result == TRIPWIRE_IMPOSSIBLE && !(lets_go && can_go_without_tripwire(tracer, tracee)))
        return true;
    tracer->lacks_tripwire |= result == TRIPWIRE_IMPOSSIBLE;
    if (!tracer->return_ms)
        tracer->return_ms = clock_ms() + STORM_AWAY_MS;
    if (!lets_go) {
        tracer->misses_threads = true;
        (void)ptrace(PTRACE_SETOPTIONS, tid, 0L, (long)(FOLLOW_PROCESSES | PTRACE_O_TRACEEXEC));
        return true;
    }
    if (thread_is_first(tid))
        snapshots_add_libraries(&tracer->snapshots, tid);
    (void)ptrace(PTRACE_DETACH, tid, 0L, 0L);
    *tracee = (struct tracee){ .tid = tid, .was_let_go = result == TRIPWIRE_SET };
    return false;
}

/* `code` is a stop's signal, with its ptrace event in the next byte. */
static void on_stop(struct tracer *tracer, pid_t tid, int code, bool lets_go)
{
    int event = code >> 8, signal_number = code & 0xff;
    long passed_on = 0;
    if (detour_on_stop(&tracer->detours, tid, code, lets_go))
        return;
    if (event == 0 && code != STOP_AT_CALL) {
        passed_on = on_signal(tracer, tid, signal_number);
    } else if (event == PTRACE_EVENT_CLONE) {
        count_stop(tracer, &get_to_know(tracer, thread_owner(tid))->thread_stops, tid,
                   STORM_OF_THREADS);
    } else if (event == PTRACE_EVENT_EXIT) {
        on_exit_stop(tracer, tid);
        if (!thread_is_first(tid))
            count_ended_thread(tracer, tid);
    } else if (event == PTRACE_EVENT_EXEC) {
        /* The tripwire is gone with the program that had a storm of threads. */
        (void)ptrace(PTRACE_SETOPTIONS, tid, 0L, (long)FOLLOW_ALL);
        forget(tracer, tid);
    } else if (event == PTRACE_EVENT_STOP && signal_number == SIGTRAP) {
        registers_undo_interruption(tid, 0, &(struct restart){ 0 });
        struct tracee *tracee = find(tracer, tid);
        if (tracee && tracee->storm && !lets_go && !step_back(tracer, tracee))
            return;
    }
    bool is_job_stop = event == PTRACE_EVENT_STOP && signal_number != SIGTRAP;
    (void)ptrace(lets_go       ? PTRACE_DETACH
                 : is_job_stop ? PTRACE_LISTEN
                               : PTRACE_CONT,
                 tid, 0L, passed_on);
    if (lets_go)
        forget(tracer, tid);
}

void tracer_on_status(struct tracer *tracer, pid_t tid, int status)
{
    if (WIFSTOPPED(status)) {
        on_stop(tracer, tid, status >> 8, false);
    } else {
        forget(tracer, tid);
        detour_forget(&tracer->detours, tid);
        snapshots_on_death(&tracer->snapshots, tid, status);
    }
}

/* A thread can have one tracer only, and can be let go only while it is stopped. */
static void release(struct tracer *tracer, pid_t tid)
{
    if (tid <= 0 || ptrace(PTRACE_INTERRUPT, tid, 0L, 0L) < 0)
        return;
    if (thread_is_first(tid))
        snapshots_add_libraries(&tracer->snapshots, tid);
    for (uint64_t deadline_ms = clock_ms() + RELEASE_WAIT_MS; clock_ms() < deadline_ms;) {
        siginfo_t stop = { 0 };
        if (waitid(P_PID, (id_t)tid, &stop, WSTOPPED | WNOHANG | __WALL) < 0)
            return;
        if (stop.si_pid) {
            on_stop(tracer, tid, stop.si_status, true);
            return;
        }
        usleep(RELEASE_POLL_US);
    }
}

void tracer_on_call(struct tracer *tracer, const struct held_call *call)
{
    tracer->holds_calls |= call->kind == CALL_RENAME;
    if (call->kind == CALL_CRASH_AHEAD && seize(call->tid) == 0) {
        /* The first thread shows whether the process was exiting. */
        (void)seize(thread_owner(call->tid));
    } else if (call->kind == CALL_RENAME && tracer->lacks_tripwire) {
        tracer_return(tracer);
    } else if (call->kind == CALL_ATTACH) {
        tracer_return(tracer);
        tracer->test_traces = true;
        release(tracer,
                call->arguments[0] == PTRACE_TRACEME ? call->tid : (pid_t)call->arguments[1]);
    }
}
