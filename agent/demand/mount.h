/* The agent's one FUSE mount, served on the event loop. It lives in the spawner's namespace, where
 * the agent itself never looks, so the agent cannot block on it. */
#pragma once

#include "agent/demand/view.h"
#include "sandbox/sandbox.h"

/* With no `factory`, there is only a fault. */
struct fuse_mount *mount_open(struct sandbox_factory *factory, struct views *views);
void mount_close(struct fuse_mount *mount);
/* Why this runner offers no files on demand, or NULL. */
const char *mount_fault(const struct fuse_mount *mount);
/* Before each job: makes sure that the mount which its sandbox will see is being served. */
int mount_check(struct fuse_mount *mount, struct error *err);
