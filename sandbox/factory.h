/* What sandboxes share on the agent's side: the spawners and cgroups. */
#pragma once

#include "base/loop.h"
#include "sandbox/channel.h"

struct spawner {
    int socket_fd;
    int standby_fd; /* the channel to an init that was asked for ahead of its test, or -1 */
    bool scratch_on_disk;
    int fuse_fd;
    char *fuse_fault;
    uint64_t hidden_stamp, covered_stamp, stamped_ms;
};

struct sandbox_factory {
    const struct sandbox_config *config;
    struct spawner spawners[SANDBOX_LEVELS];
    struct cleaner *cleaner;
    size_t sandbox_count;
    struct watch standby_timer;
    int cgroups_fd;              /* the folder for tests' cgroups, or -1 */
    struct strings used_cgroups; /* that the kernel has not yet let go of */
};

/* Gives the channel to an init that has no test yet. `cgroup_fd` may be -1. */
int spawner_take_init(struct spawner *spawner, int cgroup_fd);
/* Asks for a full sandbox's next init, so that the next test does not wait for its namespaces. */
void factory_stand_by(struct sandbox_factory *factory);

/* A new path for a full sandbox's scratch space on disk. */
char *factory_name_stage(const struct sandbox_factory *factory) NEVER_NULL;
void factory_remove_cgroup(struct sandbox_factory *factory, const char *name);
