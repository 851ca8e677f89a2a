/* Fetches files into the store. However many of one user's jobs and calls want the same bytes, one
 * call sends them; if it fails, stalls or leaves, the next is asked. Users never wait for each
 * other's uploads, so a file that two of them need at the same moment is sent twice. */
#pragma once

#include "agent/cache/caller.h"
#include "agent/cache/store.h"

struct want;
/* `result` is as from store_commit(). It is never called from within want_begin(). */
typedef void want_callback(struct want *want, int result, const struct error *err);

struct want {
    Rrun__Need need; /* how its controller knows the file */
    struct object object;
    want_callback *done;
    void *context;

    /* The rest is this module's, and starts as zero. */
    struct supplier *supplier;
    struct transfer *transfer;
    TAILQ_ENTRY(want) in_transfer;
};

struct transfers *transfers_new(struct store *store);
void transfers_free(struct transfers *transfers);

/* One call of rrun, as a source of files. All of its wants must end before it is freed. */
struct supplier *supplier_new(struct transfers *transfers, const struct caller *caller);
void supplier_free(struct supplier *supplier);
/* For a PACKED frame. */
int supplier_on_packed(struct supplier *supplier, const struct frame *frame, struct error *err);
/* For an OFFER frame. */
int supplier_on_offer(struct supplier *supplier, const struct frame *frame, struct error *err);

void want_begin(struct want *want, struct supplier *supplier);
/* Withdraws the want, or after `done` lets the file be evicted again. It may be repeated. */
void want_end(struct want *want);
