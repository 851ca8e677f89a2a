/* One look at who holds a GPU's memory: through NVML, or DRM's fdinfo for other makers' GPUs. */
#pragma once

#include "agent/devices/device.h"
#include "agent/devices/nvml.h"

#include <sys/types.h>

/* It owns all that it points to, so a worker may fill it in while the devices change. */
struct gpu_usage {
    enum device_gauge gauge;
    char *name; /* the UUID or the PCI address */
    enum part_kind part;
    unsigned part_number;
    /* The caller adds one for each job. A process counts for the one that it descends from. */
    ARRAY(struct holder {
        pid_t ancestor;
        uint64_t bytes;
    }) holders;

    bool is_read;
    bool lacks_sizes; /* the driver does not tell what a holder has */
    /* All that is taken, before the processes were looked at and after. Not every driver tells. */
    bool has_used;
    uint64_t used_bytes[2];
    uint64_t listed_bytes; /* of all processes that were found: the holders', and any others */
    uint64_t unseen_bytes; /* of those that NVML names, and that are not in this pid namespace */
};

struct gpu_usage usage_of(const struct device *device);
/* `root` is devices_root(). Not for a running loop. */
void usage_read(struct gpu_usage *usage, const char *root, struct nvml *nvml);
void usage_clear(struct gpu_usage *usage);
