/* The core file of the crash that ended a test. The init writes it as the process dies, since only
 * root can say where the kernel would put one. */
#pragma once

#include "base/buffer.h"
#include "sandbox/crash/core_memory.h"

#include <signal.h>

/* Zeroed, it writes none. */
struct core {
    uint64_t max_bytes;
    int fd, channel_fd;

    pid_t pid, tid; /* that crashed; 0 until one has */
    int signal_number;
    char *program;
    uint64_t written_bytes; /* of all crashes so far */
    struct core_memory memory;
    struct buffer notes; /* on the process */
    ARRAY(struct dying_thread) threads;
};

/* `tid` is stopped on its way out. `info` is its own last signal, or NULL. */
void core_on_dying(struct core *core, pid_t tid, int signal_number, const siginfo_t *info,
                   pid_t test_pid);
/* Completes the file, if there was a crash, and reports it. */
void core_finish(struct core *core);
