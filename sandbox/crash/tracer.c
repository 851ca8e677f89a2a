#include "sandbox/crash/tracer.h"

#include "base/clock.h"
#include "sandbox/crash/breakpoint.h"
#include "sandbox/crash/cause.h"
#include "sandbox/processes.h"

#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    STORM_SIGNALS = 200,
    STORM_WITHIN_MS = 100,
    STORM_AWAY_MS = 500,
    RELEASE_WAIT_MS = 2000,
    RELEASE_POLL_US = 50
};

static long seize(pid_t tid)
{
    long options = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE |
                   PTRACE_O_TRACEEXIT | PTRACE_O_EXITKILL;
    return syscall(SYS_ptrace, (long)PTRACE_SEIZE, (long)tid, 0L, options, 0L,
                   (long)FILTER_OWN_CALL);
}

int tracer_start(struct tracer *tracer, pid_t test_pid)
{
    tracer->snapshots.test_pid = test_pid;
    return seize(test_pid) < 0 ? -1 : 0;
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
    tracer->return_ms = 0;
}

void tracer_on_timeout(struct tracer *tracer)
{
    seize_all();
    snapshots_add_living(&tracer->snapshots);
    tracer->ending = true;
}

static struct tracee *find(const struct tracer *tracer, pid_t tid)
{
    array_each(tracee, &tracer->signalled)
        if (tracee->tid == tid)
            return tracee;
    return NULL;
}

static void forget(struct tracer *tracer, pid_t tid)
{
    struct tracee *tracee = find(tracer, tid);
    if (tracee)
        *tracee = tracer->signalled.items[--tracer->signalled.count];
}

static struct tracee *note_signal(struct tracer *tracer, pid_t tid)
{
    if (!find(tracer, tid))
        array_push(&tracer->signalled, (struct tracee){ .tid = tid });
    struct tracee *tracee = find(tracer, tid);
    struct last_signal *last = &tracee->last;
    struct registers registers;
    last->order = ++tracer->signal_count;
    (void)ptrace(PTRACE_GETSIGINFO, tid, 0L, &last->info);
    if (signal_is_fault(&last->info) && registers_read(tid, &registers)) {
        last->fault = last->info;
        last->fault_sp = registers.values[ARCH_DWARF_SP];
    } else {
        registers_undo_interruption(tid, last->info.si_signo, &tracee->restart);
    }
    return tracee;
}

/* Whether the thread takes so many signals that it should be let go: each costs two context
 * switches while traced, and GPU drivers migrate pages by SIGSEGV. Signals that can come at any
 * moment, as from a timer, do not count, since in an untraced thread they would interrupt the calls
 * that the filter holds. */
static bool is_in_a_storm(const struct tracer *tracer, struct tracee *tracee)
{
    uint64_t now_ms = clock_ms();
    const siginfo_t *info = &tracee->last.info;
    bool is_own_doing =
        signal_is_fault(info) ||
        ((info->si_code == SI_TKILL || info->si_code == SI_USER) && info->si_pid == tracee->tid);
    if (!is_own_doing || now_ms - tracee->burst_began_ms > STORM_WITHIN_MS) {
        tracee->burst_began_ms = now_ms;
        tracee->burst_count = 0;
    }
    return ++tracee->burst_count > STORM_SIGNALS && !tracer->stays && !tracer->test_traces &&
           process_handles(tracee->tid, tracee->last.info.si_signo);
}

static void on_exit_stop(struct tracer *tracer, pid_t tid)
{
    unsigned long message = 0;
    (void)ptrace(PTRACE_GETEVENTMSG, tid, 0L, &message);
    int status = (int)message, signal_number = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    const struct tracee *tracee = find(tracer, tid);
    if (tracer->ending && (signal_number == SIGTERM || signal_number == SIGKILL))
        return;
    if (signal_number)
        snapshots_add_dying(&tracer->snapshots, tid, signal_number, tracee ? &tracee->last : NULL);
    else if (status && thread_is_first(tid))
        snapshots_add_libraries(&tracer->snapshots, tid);
}

/* `code` is a stop's signal, with its ptrace event in the next byte. */
static void on_stop(struct tracer *tracer, pid_t tid, int code, bool lets_go)
{
    int event = code >> 8, signal_number = code & 0xff;
    long passed_on = 0;
    if (event == 0) {
        struct tracee *tracee = note_signal(tracer, tid);
        passed_on = breakpoint_is_for_tracer(tid, &tracee->last.info) ? 0 : signal_number;
        if (is_in_a_storm(tracer, tracee)) {
            lets_go = true;
            tracer->return_ms = clock_ms() + STORM_AWAY_MS;
        }
    } else if (event == PTRACE_EVENT_EXIT) {
        on_exit_stop(tracer, tid);
    } else if (event == PTRACE_EVENT_STOP && signal_number == SIGTRAP) {
        registers_undo_interruption(tid, 0, &(struct restart){ 0 });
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
    tracer_return(tracer);
    /* A signal makes a held rename() fail with EINTR, and only in a traced thread can the init
     * start it again. So a test that renames stays traced. */
    tracer->stays |= call->kind == CALL_RENAME;
    if (call->kind == CALL_ATTACH) {
        tracer->test_traces = true;
        release(tracer,
                call->arguments[0] == PTRACE_TRACEME ? call->tid : (pid_t)call->arguments[1]);
    }
}
