/* Streams of files' bytes on their way into the store. The loop only collects them; workers hash
 * and write them, and a sender that is faster than the disk is held back. */
#pragma once

#include "agent/cache/caller.h"
#include "agent/cache/store.h"

/* `result` is as from store_commit(). The owner frees the upload, in this call or later. */
typedef void upload_callback(void *context, int result, const struct error *err);

/* Those of one call. Each of them must be freed first. */
struct uploads *uploads_new(struct store *store, const struct caller *caller);
void uploads_free(struct uploads *uploads);
/* How many bytes have arrived in all. */
uint64_t uploads_progress(const struct uploads *uploads);

/* Receives the CONTENT stream of that id. */
struct upload *upload_new(struct uploads *uploads, const struct object *object, uint32_t id,
                          upload_callback *done, void *context);
/* Gets what the stream must now be a delta against, or NULL if it must be the whole file. */
typedef void base_callback(void *context, Rrun__Version *base);
/* Looks, on a worker, for the first offered version that this user has sent before. Gives false if
 * the stream has begun. */
bool upload_choose_base(struct upload *upload, const Rrun__Offer *offer, base_callback *on_chosen);
/* What was written of an unfinished file is removed in the background. Takes NULL. */
void upload_free(struct upload *upload);
