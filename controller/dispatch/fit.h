/* Whether a host can run a task, and on which devices. A pure function. */
#pragma once

#include "controller/dispatch/dispatch.h"

/* Sets of devices have one bit for each, in the Hello's order. */
struct standing {
    const char *name;
    struct sites sites; /* `host` is NULL if it has never answered */
    uint64_t unavailable, banned;
    bool host_unavailable, host_banned;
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
};

/* `ids`, unless it is empty, names the only devices that may be used. */
struct fit fit_of(const struct placement *placement, const struct strings *ids,
                  const struct standing *host);
