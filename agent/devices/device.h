/* A runner's GPUs. */
#pragma once

#include "agent/config/config.h"
#include "agent/config/device_set.h"

/* What tells who holds a device's memory. */
enum device_gauge {
    GAUGE_NONE,
    GAUGE_NVML,
    GAUGE_FDINFO
};

struct device {
    char *id, *model;
    char *driver;        /* its version, if the config gives one; see installed.h */
    char *version_file;  /* where the kernel tells the version, or NULL */
    char *uuid;          /* NVIDIA's */
    char *pci;           /* its address, by which the kernel log names it */
    char *check, *reset; /* the admin's commands */
    char *lock_path;     /* what agents flock to exclude each other */
    char *fault;         /* why it takes no tests, or NULL */
    struct strings nodes, features;
    unsigned shares;
    uint64_t memory_bytes; /* 0 if unknown */
    bool ignores_memory;   /* the config says so */
    enum device_gauge gauge;
};

struct devices {
    ARRAY(struct device) list;
};

/* The folder below which GPUs and their drivers are looked for: "" for this machine. */
const char *devices_root(const struct agent_config *config);

void devices_clear(struct devices *devices);
/* Drops the others. */
void devices_keep(struct devices *devices, device_set which);

/* The device's place in the list, or -1. */
int devices_find(const struct devices *devices, const char *id);
void devices_name(const struct devices *devices, device_set which, struct strings *ids);
bool devices_have_nvidia(const struct devices *devices);
/* Whether `fresh` can replace `old` in a running agent. Jobs know a device by its place, and
 * sandboxes can be given only the nodes that were there when the agent started. */
bool devices_are_same(const struct devices *old, const struct devices *fresh);
