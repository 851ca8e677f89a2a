/* Tells those who are connected when the runner's driver is upgraded. A keeper shows its callers
 * the last Hello that it got, so they would otherwise go by the old version for as long as it
 * lives. Its timer also has the GPUs looked at again. */
#pragma once

#include "agent/devices/recheck.h"
#include "agent/server/connection.h"

struct driver_watch {
    struct installed_drivers *drivers;
    struct connections *connections;
    const struct driver_versions *told;
    struct workers *lane;
    struct recheck *recheck;
    struct watch timer;
};

/* Takes `recheck` over. */
void driver_watch_start(struct driver_watch *watch, struct installed_drivers *drivers,
                        struct connections *connections, struct recheck *recheck);
/* Not for a running loop. Also takes a zeroed one. */
void driver_watch_stop(struct driver_watch *watch);
