/* Whether a runner can run a task, and on which devices. A pure function. */
#pragma once

#include "controller/model/site.h"

/* Where a task may run, besides --require, --device and --exclusive. Strings may be NULL. */
struct placement {
    const char *require, *unsupported; /* expressions whose syntax was checked */
    int gpus;                          /* -1 leaves it to --gpus, and then to the host */
    bool exclusive;
    const char *host, *device, *kind; /* only there */
    const char *recorded_on;          /* the host on which a replay keeps its level of isolation */
    const struct site *avoid; /* never there; for a device, other devices of its host will do */
    const char *driver; /* the version of one that the job brings, which the expressions then see */
    const char *quota;  /* at most `quota_size` tasks with this name are on runners at once */
    uint32_t quota_size;
    unsigned slots; /* of the host, or all if it has fewer; 0 is one */
    /* What it is declared to need of each device's memory. The first, if 0, is --gpu-memory. */
    uint64_t gpu_memory_bytes;
    uint32_t gpu_millionths;
};

/* What is known of a runner. Sets of devices have one bit for each, in the Hello's order. */
struct standing {
    const char *name;
    struct sites sites; /* `host` is NULL if it has never answered */
    uint64_t unavailable, banned;
    bool host_unavailable, host_banned;
    size_t index;        /* in the pool */
    unsigned generation; /* from 1; it rises with each change to the rest */
};

/* In rising order of hope. */
enum fit_kind {
    FIT_NEVER,  /* it lacks what the task needs */
    FIT_BARRED, /* it has that, but must not be used */
    FIT_LATER,  /* it might, once it answers or is back in service */
    FIT_NOW,
};

struct fit {
    enum fit_kind kind;
    unsigned gpus;
    uint64_t devices;          /* those that may be used */
    unsigned capacity, weight; /* how many shares they have, and how many the task takes */
    unsigned slots;            /* how many of the host's it takes */
};

/* `ids`, unless it is empty, names the only devices that may be used. */
struct fit fit_of(const struct placement *placement, const struct strings *ids,
                  const struct standing *host);

/* What a runner must have for it, in words. */
char *placement_describe(const struct placement *placement, const struct strings *devices);
