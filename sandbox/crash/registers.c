#include "sandbox/crash/registers.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/files.h"
#include "sandbox/crash/maps.h"
#include "sandbox/filter.h"
#include "sandbox/processes.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>

static bool transfer_set(enum __ptrace_request request, pid_t tid, long set, void *data,
                         size_t size)
{
    struct iovec where = { data, size };
    return ptrace(request, tid, set, &where) == 0 && where.iov_len == size;
}

static bool transfer(enum __ptrace_request request, pid_t tid, struct user_regs_struct *raw)
{
    return transfer_set(request, tid, NT_PRSTATUS, raw, sizeof *raw);
}

bool registers_read(pid_t tid, struct registers *ret)
{
    struct user_regs_struct raw = { 0 };
    uint64_t masks[2] = { 0 }; /* for data and for code */
    if (!transfer(PTRACE_GETREGSET, tid, &raw))
        return false;
#ifdef __aarch64__
    (void)transfer_set(PTRACE_GETREGSET, tid, NT_ARM_PAC_MASK, masks, sizeof masks);
#endif
    *ret = (struct registers){ REGISTERS_ALL, masks[1], ARCH_PC(raw), ARCH_DWARF_VALUES(raw) };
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
    last->at_ms = now_ms;
    last->timeout_ms = timeout_ms - (int)SMALLER(is_same ? passed_ms : 1, (uint64_t)timeout_ms);
    ARCH_FOURTH_ARGUMENT(*raw) = (unsigned)last->timeout_ms;
}

#ifdef __x86_64__

/* The kernel's own codes for a call that a signal has cut short. */
enum {
    RESTART_IF_ASKED = 512,
    RESTART_ALWAYS = 513,
    RESTART_UNLESS_HANDLED = 514
};

void registers_skip_breakpoint(pid_t tid)
{
    (void)tid; /* the processor has done so */
}

void registers_undo_interruption(pid_t tid, int signal_number, struct restart *last)
{
    struct user_regs_struct raw = { 0 };
    if (!transfer(PTRACE_GETREGSET, tid, &raw))
        return;
    long call = (long)raw.orig_rax, result = (long)raw.rax, wanted = result;
    /* A signal that a process ignores still wakes it if it is traced, and calls such as epoll_wait
     * then fail. A call that waits for the init is one that no signal would otherwise cut short. */
    if (result == -EINTR && call >= 0 && call != SYS_close && call != SYS_connect)
        wanted = -RESTART_UNLESS_HANDLED;
    else if (result == -RESTART_IF_ASKED && waits_for_init((int)call, last))
        wanted = -RESTART_ALWAYS;
    if (result == -EINTR && (call == SYS_epoll_wait || call == SYS_epoll_pwait) &&
        !process_handles(tid, signal_number))
        shorten_wait(&raw, last);
    raw.rax = (unsigned long)wanted;
    if (wanted != result)
        transfer(PTRACE_SETREGSET, tid, &raw);
}

#else

/* Before a tracer sees a signal, arm64's kernel has decided whether the call starts again, and has
 * moved the thread back to the call if so. Only the thread's place can still be changed. */

#define CALL_INSTRUCTION 0xd4000001U
enum {
    INSTRUCTION_BYTES = 4,
    CALL_NUMBER_REGISTER = 8
};

static uint32_t instruction_at(pid_t tid, uint64_t address)
{
    uint32_t instruction = 0;
    (void)memory_read(tid, address, &instruction, sizeof instruction);
    return instruction;
}

void registers_skip_breakpoint(pid_t tid)
{
    struct user_regs_struct raw = { 0 };
    if (!transfer(PTRACE_GETREGSET, tid, &raw))
        return;
    raw.pc += INSTRUCTION_BYTES;
    transfer(PTRACE_SETREGSET, tid, &raw);
}

/* Gives -1 unless the process has exactly one. */
static int find_only_epoll_fd(pid_t tid)
{
    auto_free char *path = xformat("/proc/%d/fd", tid);
    auto_close int folder_fd = folder_open(AT_FDCWD, path);
    auto_strings struct strings names = { 0 };
    int found = -1, count = 0;
    (void)folder_list(folder_fd, ".", &names);
    array_each(name, &names) {
        auto_free char *target = file_read_link(folder_fd, *name);
        if (string_is(target, "anon_inode:[eventpoll]") && ++count)
            found = (int)strtol(*name, NULL, 10);
    }
    return count == 1 ? found : -1;
}

/* A signal that a process ignores still wakes it if it is traced, and epoll_wait then fails. The
 * result has overwritten its first argument, which a tracer cannot get back. */
static void restart_wait(pid_t tid, struct user_regs_struct *raw, bool is_handled,
                         struct restart *last)
{
    /* A handler's own EINTR looks the same once the handler has returned, and must not be lost. */
    last->had_handler =
        is_handled || (last->had_handler && last->pc == raw->pc && last->sp == raw->sp);
    last->pc = raw->pc;
    last->sp = raw->sp;
    int fd = last->had_handler ? -1 : find_only_epoll_fd(tid);
    if (fd < 0)
        return;
    shorten_wait(raw, last);
    raw->regs[0] = (unsigned)fd;
    raw->pc -= INSTRUCTION_BYTES;
}

/* Whether it is one of the instructions that glibc has just before a call, and has been carried out
 * already: an `stp` of two words to the stack, or a `mov` of a number or a register. */
static bool changes_nothing(pid_t tid, uint32_t instruction, const struct user_regs_struct *raw)
{
    unsigned to = instruction & 31, from = instruction >> 16 & 31, second = instruction >> 10 & 31;
    uint32_t stored[2];
    if ((instruction & 0xffe003e0) == 0x290003e0)
        return memory_read(tid, raw->sp + (instruction >> 15 & 63) * sizeof *stored, stored,
                           sizeof stored) &&
               stored[0] == (to < COUNT_OF(raw->regs) ? (uint32_t)raw->regs[to] : 0) &&
               stored[1] == (second < COUNT_OF(raw->regs) ? (uint32_t)raw->regs[second] : 0);
    if (to >= COUNT_OF(raw->regs))
        return false;
    if ((instruction & 0x7fe00000) == 0x52800000)
        return raw->regs[to] == (instruction >> 5 & 0xffff);
    if ((instruction & 0xffe00000) == 0x92800000)
        return raw->regs[to] == ~(uint64_t)(instruction >> 5 & 0xffff);
    return (instruction & 0xffe0ffe0) == 0xaa0003e0 && from < COUNT_OF(raw->regs) &&
           raw->regs[to] == raw->regs[from];
}

void registers_undo_interruption(pid_t tid, int signal_number, struct restart *last)
{
    struct user_regs_struct raw = { 0 };
    if (!transfer(PTRACE_GETREGSET, tid, &raw))
        return;
    uint64_t pc = raw.pc, call = raw.regs[CALL_NUMBER_REGISTER];
    if (call == SYS_epoll_pwait && raw.regs[0] == (uint64_t)-EINTR &&
        instruction_at(tid, pc - INSTRUCTION_BYTES) == CALL_INSTRUCTION) {
        restart_wait(tid, &raw, process_handles(tid, signal_number), last);
    } else if (call == SYS_epoll_pwait && last->pc == pc + INSTRUCTION_BYTES &&
               last->sp == raw.sp && process_handles(tid, signal_number)) {
        /* A signal with a handler came together with the ignored one, and must end the wait. */
        raw.regs[0] = (uint64_t)-EINTR;
        raw.pc = last->pc;
        last->had_handler = true;
    } else if (waits_for_init((int)call, last) && instruction_at(tid, pc) == CALL_INSTRUCTION &&
               changes_nothing(tid, instruction_at(tid, pc - INSTRUCTION_BYTES), &raw)) {
        /* No signal would cut short a call that waits for the init. The kernel still makes it fail
         * for a handler without SA_RESTART, unless the thread is somewhere else by then. */
        raw.pc -= INSTRUCTION_BYTES;
    }
    if (raw.pc != pc)
        transfer(PTRACE_SETREGSET, tid, &raw);
}

#endif
