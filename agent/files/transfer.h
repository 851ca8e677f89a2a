/* Fetches files into the store. However many jobs and controllers want the same bytes, one of them
 * sends them; if it fails or leaves, the next is asked. */
#pragma once

#include "agent/files/store.h"
#include "proto/flow.h"

struct session;

struct want {
    struct session *session;
    Rrun__Need need; /* how its controller knows the file */
    struct object object;
    /* `result` is as from store_commit(). The want is no longer pending by then. */
    void (*done)(struct want *want, int result, const struct error *err);
    void *context;
    struct transfer *transfer; /* NULL unless it is pending */
    TAILQ_ENTRY(want) in_transfer;
};

struct transfers {
    struct store *store;
    struct transfer *by_digest;
};

void transfers_add(struct transfers *transfers, struct want *want);
void want_cancel(struct want *want);
