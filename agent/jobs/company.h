/* Which jobs ran beside which, for their records. */
#pragma once

#include "agent/config/device_set.h"
#include "agent/records/records.h"

#include <sys/queue.h>

enum {
    COMPANY_NEIGHBOURS_MAX = 1024 /* of one job; the latest are kept */
};

TAILQ_HEAD(visits, visit);

/* It holds no memory while no job is present. */
struct company {
    struct visits present; /* by their start */
    struct visits past;    /* by their end; only those that a present one has met */
    size_t past_count;
};

void company_init(struct company *company);
/* A job begins to run on these devices, which may be none. */
struct visit *company_enter(struct company *company, const char *job, const Rrun__Start *start,
                            device_set devices);
/* It has ended. Unless `ret` is NULL, that gets its neighbours. Takes a `visit` of NULL. */
void company_leave(struct company *company, struct visit *visit, struct neighbours *ret,
                   struct arena *arena);
