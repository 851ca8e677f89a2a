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

/* Starts a program from PATH in a session of its own, so that a terminal's Ctrl-C does not reach
 * it. Its 0, 1 and 2 are `fds` (-1 is /dev/null), it has no other descriptor, and it neither blocks
 * nor ignores a signal. Gives -1 and sets errno if the program cannot be run. */
pid_t process_spawn(const char *const *argv, const int fds[3]);
/* The same, for a program that is not `argv[0]` or that gets other variables than this process. */
pid_t process_spawn_as(const char *program, const char *const *argv, const char *const *variables,
                       const int fds[3]);
/* Waits for a helper program and collects its output. It fails unless the program exits with 0. */
int process_capture(const char *const *argv, uint64_t timeout_ms, struct buffer *out,
                    struct error *err);
/* The path of the running program, or NULL. */
char *process_own_path(void);
