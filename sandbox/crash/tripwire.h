/* A page of code in a test's process, which calls the tracer back just before a crash.
 *
 * It lets threads run untraced, at full speed, and still leave a stack. It handles each crash
 * signal that has its default action: it makes a call that the filter holds, and then has the
 * signal come again, to a thread that is traced by then. It lasts until the process's next exec.
 * It needs glibc on x86-64. */
#pragma once

#include <sys/types.h>

enum tripwire_result {
    TRIPWIRE_SET, /* now or earlier */
    TRIPWIRE_IMPOSSIBLE,
    TRIPWIRE_DISTURBED /* the thread has left its stop, for one that waitpid() will give */
};

/* The thread must be in the stop that PTRACE_INTERRUPT causes. */
enum tripwire_result tripwire_set(pid_t tid);
