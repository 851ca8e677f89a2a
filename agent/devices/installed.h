/* The versions of the runner's own drivers, which an admin may upgrade while the agent runs. */
#pragma once

#include "agent/devices/device.h"
#include "agent/devices/opencl.h"

/* It never changes, and lasts as long as the agent. Another one means that something differs. */
struct driver_versions {
    char *of_device[DEVICES_MAX];     /* NULL if unknown */
    const char *vendors[DEVICES_MAX]; /* of the devices; see vendor_of_features() */
    struct cpu_driver cpu;            /* only on a host with no GPU */
    struct strings opencl;            /* the paths of the drivers that the OpenCL loader finds */
    uint64_t since_wall_ms;           /* when the files or the config came to be so */
    struct driver_versions *older;
};

/* These three are for the loop. */
struct installed_drivers *installed_new(const char *state_dir);
/* Copies what it needs. */
void installed_configure(struct installed_drivers *drivers, const struct agent_config *config,
                         const struct devices *devices);
/* Takes NULL. */
void installed_free(struct installed_drivers *drivers);

/* Takes a few stat() calls unless something has changed, and then maybe a second. Not for a running
 * loop. */
const struct driver_versions *installed_now(struct installed_drivers *drivers);
/* What installed_now() gave last. For any thread. */
const struct driver_versions *installed_last(const struct installed_drivers *drivers);
/* The paths of the OpenCL drivers that this machine's files give a test with these variables. */
void installed_find_opencl(const struct environment *variables, struct strings *paths);
