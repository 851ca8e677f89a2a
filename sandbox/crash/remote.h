/* Has a traced thread make system calls for the tracer, and then go on as if it had not. */
#pragma once

#include "sandbox/crash/maps.h"

#include <sys/user.h>

struct remote {
    pid_t tid;
    uint64_t call_address; /* of a system-call instruction in its process */
    struct user_regs_struct registers;
    uint64_t blocked_signals;
    bool disturbed; /* it has stopped or died for another reason, which waitpid() will give */
};

/* The thread must be in the stop that PTRACE_INTERRUPT causes. Gives false if it cannot be used. */
bool remote_begin(struct remote *remote, pid_t tid, const struct maps *maps);
/* Gives the call's result, or a negative errno. */
long remote_call(struct remote *remote, long number, const uint64_t arguments[6]);
/* Gives whether the thread is back in the stop in which it was at first. */
bool remote_end(struct remote *remote);

/* Writes even to code. It writes whole words, so `size` must be a multiple of 8. */
bool remote_write(const struct remote *remote, uint64_t address, const void *data, size_t size);
