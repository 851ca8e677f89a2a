/* One stream of a file's bytes on its way into the store. The loop only collects them; a worker
 * hashes and writes them, and a sender that is faster than the disk is held back. */
#pragma once

#include "agent/cache/caller.h"
#include "agent/cache/store.h"

/* `result` is as from store_commit(). The owner frees the upload, in this call or later. */
typedef void upload_callback(void *context, int result, const struct error *err);

/* Receives the CONTENT stream of that id. Each piece that arrives adds one to `*progress`. */
struct upload *upload_new(struct store *store, const struct object *object,
                          const struct caller *caller, uint32_t id, uint64_t *progress,
                          upload_callback *done, void *context);
/* What was written of an unfinished file is removed in the background. Takes NULL. */
void upload_free(struct upload *upload);
