/* Child processes and signals. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <sys/types.h>

struct signal_name {
    char text[24];
};

struct signal_name signal_name_of(int signal_number);
/* Ends this process by the signal, with no core dump. */
_Noreturn void process_die_by(int signal_number);

/* Forks a child in a session of its own, so that a terminal's Ctrl-C does not reach it. Its 0, 1
 * and 2 are `fds` (-1 is /dev/null), and it has no other descriptor. */
pid_t process_fork(const int fds[3]);
/* The same, running a program from PATH. If that fails, the child says why and exits with 127. */
pid_t process_spawn(const char *const *argv, const int fds[3]);
/* Waits for a helper program and collects its output. It fails unless the program exits with 0. */
int process_capture(const char *const *argv, uint64_t timeout_ms, struct buffer *out,
                    struct error *err);
/* The path of the running program, or NULL. */
char *process_own_path(void);
