/* Memory limits by cgroup v2, below this process's own cgroup and only where that is delegated. */
#pragma once

#include "base/memory.h"

/* Gives a descriptor of the folder to make tests' cgroups in, or -1 if there can be none. Moves
 * this process and its children to a leaf, since a cgroup with members cannot share memory out. */
int cgroup_claim(void);
/* Gives a descriptor of the new cgroup, or -1. */
int cgroup_make(int parent_fd, const char *name, uint64_t memory_bytes);
bool cgroup_ran_out_of_memory(int cgroup_fd);
