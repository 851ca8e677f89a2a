/* What the cache, and the floors above it, are told of one call of rrun. */
#pragma once

#include "base/work.h"
#include "proto/flow.h"

struct caller {
    struct flows *flows;
    uint32_t session;
    /* These three are its user's, and outlive the call. Each user has workers of their own, so that
     * nobody's work waits behind another user's. */
    struct workers *workers;
    size_t *held_bytes; /* the memory that keeps what the user sent; the loop's only */
    const char *user;
};

static inline void caller_send(const struct caller *caller, uint32_t id, void *message)
{
    link_send(caller->flows->link, caller->session, id, message);
}

static inline struct flow_key caller_key(const struct caller *caller, uint32_t id, Rrun__Frame type)
{
    return (struct flow_key){ caller->session, id, type };
}

/* Takes the arena out of its user's sum, so that any thread may clear it. */
static inline void caller_disown(struct arena *arena)
{
    *arena->shared_bytes -= arena->total_bytes;
    arena->shared_bytes = NULL;
}
