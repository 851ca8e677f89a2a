/* What an init can learn about the processes below it, and about their use of memory and disk. */
#pragma once

#include "base/memory.h"

#include <sys/types.h>

struct processes {
    ARRAY(pid_t) pids;
};

/* Every living descendant of this process. The caller frees `pids.items`. */
void processes_list(struct processes *ret);
/* `as_pid_one` says that the whole pid namespace is the test's. */
void processes_signal_all(int signal_number, bool as_pid_one);
/* Memory that only ending the processes would free. Shared pages count once. */
uint64_t processes_memory_bytes(const struct processes *processes, uint64_t limit_bytes);
/* Mounts below the folder are left out. */
uint64_t folder_usage_bytes(int dir_fd);
