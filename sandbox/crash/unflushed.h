/* The text that a process has printed, and that glibc has not yet written. */
#pragma once

#include "sandbox/crash/maps.h"

/* The last `max_bytes` of it at most. The caller frees `bytes`. */
struct memory_copy unflushed_find(pid_t pid, const struct maps *maps, size_t max_bytes);
