#include "sandbox/crash/remote.h"

#include "base/strings.h"
#include "sandbox/crash/stops.h"
#include "sandbox/processes.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __x86_64__

enum {
    CODE_SEGMENT_64_BIT = 0x33,
    LOOK_AGAIN_NS = 50 * 1000 * 1000
};

/* Every process has the vDSO, and that makes system calls when it cannot read a clock itself. */
static uint64_t find_call(pid_t tid, const struct maps *maps)
{
    array_each(mapping, &maps->list)
        if (string_is(mapping->path, "[vdso]"))
            return memory_find(tid, mapping->start, mapping->end, "\x0f\x05", 2);
    return 0;
}

bool remote_begin(struct remote *remote, pid_t tid, const struct maps *maps)
{
    *remote = (struct remote){ .tid = tid, .call_address = find_call(tid, maps) };
    uint64_t all = UINT64_MAX;
    /* A filter of the test's own could kill it for a call that it never makes itself. */
    return remote->call_address && process_filter_count(tid) == process_filter_count(getpid()) &&
           ptrace(PTRACE_GETREGS, tid, 0L, &remote->registers) == 0 &&
           remote->registers.cs == CODE_SEGMENT_64_BIT &&
           ptrace(PTRACE_GETSIGMASK, tid, sizeof all, &remote->blocked_signals) == 0 &&
           ptrace(PTRACE_SETSIGMASK, tid, sizeof all, &all) == 0;
}

/* The wait must not block: a first thread that is killed is reported only after all others. */
static bool run_until(struct remote *remote, enum __ptrace_request request, int wanted_stop)
{
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    id_t id = (id_t)remote->tid;
    siginfo_t stop = { 0 };
    if (remote->disturbed)
        return false;
    (void)ptrace(request, remote->tid, 0L, 0L);
    while (waitid(P_PID, id, &stop, WSTOPPED | WEXITED | WNOHANG | WNOWAIT | __WALL) == 0 &&
           !stop.si_pid)
        if (sigtimedwait(&child, NULL, &(struct timespec){ .tv_nsec = LOOK_AGAIN_NS }) < 0 &&
            !process_state(remote->tid))
            break;
    remote->disturbed = stop.si_code != CLD_TRAPPED || stop.si_status != wanted_stop;
    return !remote->disturbed;
}

long remote_call(struct remote *remote, long number, const uint64_t arguments[6])
{
    struct user_regs_struct raw = remote->registers;
    raw.rip = remote->call_address;
    raw.orig_rax = UINT64_MAX; /* so that the kernel does not restart a call of the thread's own */
    raw.rax = (uint64_t)number;
    raw.rdi = arguments[0], raw.rsi = arguments[1], raw.rdx = arguments[2];
    raw.r10 = arguments[3], raw.r8 = arguments[4], raw.r9 = arguments[5];
    if (remote->disturbed || ptrace(PTRACE_SETREGS, remote->tid, 0L, &raw) < 0)
        return -ESRCH;
    /* It stops on its way into the call, and on its way out. */
    for (int i = 0; i < 2; i++)
        if (!run_until(remote, PTRACE_SYSCALL, STOP_AT_CALL))
            return -ESRCH;
    return ptrace(PTRACE_GETREGS, remote->tid, 0L, &raw) < 0 ? -ESRCH : (long)raw.rax;
}

/* A call that the first stop cut short starts again only from a stop of the same kind. */
bool remote_end(struct remote *remote)
{
    if (!remote->disturbed)
        (void)ptrace(PTRACE_INTERRUPT, remote->tid, 0L, 0L);
    bool is_back = run_until(remote, PTRACE_CONT, STOP_INTERRUPTED);
    (void)ptrace(PTRACE_SETREGS, remote->tid, 0L, &remote->registers);
    (void)ptrace(PTRACE_SETSIGMASK, remote->tid, sizeof remote->blocked_signals,
                 &remote->blocked_signals);
    return is_back;
}

bool remote_write(const struct remote *remote, uint64_t address, const void *data, size_t size)
{
    for (size_t at = 0; at < size; at += sizeof(long)) {
        long word;
        memcpy(&word, (const char *)data + at, sizeof word);
        if (ptrace(PTRACE_POKEDATA, remote->tid, address + at, word) < 0)
            return false;
    }
    return true;
}

#endif
