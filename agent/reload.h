/* Reads a daemon's config again and looks for its GPUs, off the loop. Then it replaces the ones in
 * use, in place, so nobody may keep a pointer to what is inside them. */
#pragma once

#include "agent/jobs/isolation.h"
#include "base/work.h"

struct reload {
    /* The owner sets these. */
    struct agent_config *config;
    struct devices *devices;
    const struct isolation *isolation;
    /* Comes after each attempt, and before the log says that it is over. */
    void (*on_done)(void *context, bool has_replaced);
    void *context;

    struct workers *lane;
    bool is_wanted_again, is_closing;
    /* The rest is the worker's during an attempt. */
    struct agent_config fresh_config;
    struct devices fresh_devices;
    bool has_failed, are_devices_same;
    struct strings deferred; /* what only a restart can change */
    struct error err;
};

void reload_begin(struct reload *reload);
/* Not for a running loop. */
void reload_close(struct reload *reload);
