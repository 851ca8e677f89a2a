/* Warns if this machine has a driver installed that differs from the one that a runner will use. A
 * CI job that installs a new driver to test it would otherwise pass on the old one. */
#pragma once

#include "controller/files/find/workspace.h"
#include "proto/message.h"

/* What lets the loop tell, without the disk, that a comparison would find nothing new. */
struct installed_here {
    int64_t changed_ns[2];
    struct digest_hex agreed;
};

struct installed_here unused_driver_prepare(const struct workspace *workspace);
/* Says nothing if the call has chosen its driver. Libraries are read on a worker, which
 * workspace_close() waits for. */
void unused_driver_warn(const struct workspace *workspace, const struct installed_here *here,
                        const char *host, const Rrun__Hello *hello);
