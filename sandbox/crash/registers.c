#include "sandbox/crash/registers.h"

#include "base/clock.h"
#include "sandbox/filter.h"
#include "sandbox/processes.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>

/* The kernel's own codes for a call that a signal has cut short. */
enum {
    RESTART_IF_ASKED = 512,
    RESTART_ALWAYS = 513,
    RESTART_UNLESS_HANDLED = 514
};

static bool transfer(enum __ptrace_request request, pid_t tid, struct user_regs_struct *raw)
{
    struct iovec where = { raw, sizeof *raw };
    return ptrace(request, tid, (long)NT_PRSTATUS, &where) == 0 && where.iov_len == sizeof *raw;
}

bool registers_read(pid_t tid, struct registers *ret)
{
    struct user_regs_struct raw = { 0 };
    if (!transfer(PTRACE_GETREGSET, tid, &raw))
        return false;
    *ret = (struct registers){ REGISTERS_ALL, ARCH_PC(raw), ARCH_DWARF_VALUES(raw) };
    return true;
}

/* The file holds "running", or numbers of which the last two are the stack pointer and the pc. */
void registers_read_sleeping(pid_t tid, struct registers *ret)
{
    auto_free char *text = process_read(tid, "syscall");
    *ret = (struct registers){ REGISTERS_NONE };
    for (char *at = text; at && (at = strstr(at, " 0x"));) {
        ret->known = REGISTERS_PLACE;
        ret->values[ARCH_DWARF_SP] = ret->pc;
        ret->pc = strtoull(at, &at, 16);
    }
}

#ifdef ARCH_CALL_RESULT
static bool waits_for_init(int call, const struct restart *last)
{
    return filter_call_kind(call) != CALL_DENIED && call != last->waiting_call;
}

/* With its whole timeout each time, a wait would never end while ignored signals keep coming. Every
 * restart takes a little off, which tells the same wait from a new one. */
static void shorten_wait(struct user_regs_struct *raw, struct restart *last)
{
    int timeout_ms = (int)ARCH_FOURTH_ARGUMENT(*raw);
    uint64_t now_ms = clock_ms(), passed_ms = now_ms - last->at_ms;
    if (timeout_ms <= 0)
        return;
    bool is_same = timeout_ms == last->timeout_ms;
    *last = (struct restart){ now_ms, timeout_ms - (int)SMALLER(is_same ? passed_ms : 1,
                                                                (uint64_t)timeout_ms) };
    ARCH_FOURTH_ARGUMENT(*raw) = (unsigned)last->timeout_ms;
}
#endif

void registers_undo_interruption(pid_t tid, int signal_number, struct restart *last)
{
#ifdef ARCH_CALL_RESULT
    struct user_regs_struct raw = { 0 };
    if (!transfer(PTRACE_GETREGSET, tid, &raw))
        return;
    long call = (long)ARCH_CALL_NUMBER(raw), result = (long)ARCH_CALL_RESULT(raw), wanted = result;
    /* A signal that a process ignores still wakes it if it is traced, and calls such as epoll_wait
     * then fail. A call that waits for the init is one that no signal would otherwise cut short. */
    if (result == -EINTR && call >= 0 && call != SYS_close && call != SYS_connect)
        wanted = -RESTART_UNLESS_HANDLED;
    else if (result == -RESTART_IF_ASKED && waits_for_init((int)call, last))
        wanted = -RESTART_ALWAYS;
    if (result == -EINTR && (call == SYS_epoll_wait || call == SYS_epoll_pwait) &&
        !process_handles(tid, signal_number))
        shorten_wait(&raw, last);
    ARCH_CALL_RESULT(raw) = (unsigned long)wanted;
    if (wanted != result)
        transfer(PTRACE_SETREGSET, tid, &raw);
#else
    (void)tid, (void)signal_number, (void)last;
#endif
}
