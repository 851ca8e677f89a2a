/* Why a signal came, in words. */
#pragma once

#include "base/memory.h"

#include <signal.h>

/* Whether the processor raised it, so that si_addr means something. */
bool signal_is_fault(const siginfo_t *info);
/* Whether its default action is a core dump. */
bool signal_is_crash(int signal_number);
/* `pid` is the process that got the signal. */
char *signal_cause(const siginfo_t *info, pid_t pid) NEVER_NULL;
