/* Looks at the GPUs again while the agent runs, since their modes, their driver and the way they
 * are split can change. That happens off the loop, so no login or test waits for it. */
#pragma once

#include "agent/devices/device.h"

struct recheck_settings {
    const struct agent_config *config;
    const char *state_dir;
    struct devices *devices; /* their faults and shares are changed in place */
    void (*on_changed)(void *context);
    void *context;
};

/* Gives NULL if no device can change. The other functions take that. */
struct recheck *recheck_new(struct recheck_settings settings);
/* Starts a look if the last is a minute old, or sooner if a test has failed since. The `spared`
 * devices get no fault from it. */
void recheck_consider(struct recheck *recheck, uint64_t failure_count, device_set spared);
/* Not for a running loop. */
void recheck_free(struct recheck *recheck);
