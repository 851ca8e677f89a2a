/* A stopped thread's registers. What they are called on each architecture is in base/arch.h. */
#pragma once

#include "base/arch.h"
#include "base/memory.h"

#include <sys/types.h>

struct registers {
    enum {
        REGISTERS_NONE,
        REGISTERS_PLACE, /* only `pc` and the stack pointer */
        REGISTERS_ALL
    } known;
    uint64_t signature_mask;               /* the bits in which arm64 may sign a return address */
    uint64_t pc, values[ARCH_DWARF_COUNT]; /* by their DWARF numbers */
};

/* Of a thread that this process traces. Gives false, and leaves `ret`, if it is not stopped. */
bool registers_read(pid_t tid, struct registers *ret);
/* Of a thread that sleeps in the kernel, traced or not. */
void registers_read_sleeping(pid_t tid, struct registers *ret);

/* Moves a thread past the breakpoint instruction that it has stopped for. */
void registers_skip_breakpoint(pid_t tid);

/* What is kept of a thread's last wait that a signal cut short. */
struct restart {
    uint64_t at_ms; /* when an epoll_wait was started again, and with which timeout */
    int timeout_ms;
    int waiting_call; /* a held one that has gone on, and may wait by itself; or 0 */
    uint64_t pc, sp;  /* on arm64, as they were after the call */
    bool had_handler;
};

/* Has a stopped thread's system call start again, if only being watched made it end early.
 * `signal_number` is what it stopped for, or 0. */
void registers_undo_interruption(pid_t tid, int signal_number, struct restart *last);
