/* Stops of a traced thread, as waitid() gives them: a signal, with a ptrace event in the next byte.
 */
#pragma once

#include <signal.h>
#include <sys/ptrace.h>

enum {
    STOP_AT_CALL = SIGTRAP | 0x80,
    STOP_INTERRUPTED = SIGTRAP | PTRACE_EVENT_STOP << 8
};
