/* A layer is a folder of links into the store: the lower half of a test's overlay. A finished one
 * never changes, so it serves every tree with the same content, and is kept a while for the next.
 *
 * The loop keeps the list of layers. Removing them and evicting from the store are done in order on
 * one thread of their own, for which no job ever waits. */
#pragma once

#include "agent/cache/store.h"

struct layers *layers_open(struct store *store, int work_fd, struct error *err);
/* Takes NULL. */
void layers_close(struct layers *layers);
/* If the error is that of a full disk, evicts all that is not in use. */
void layers_note_error(struct layers *layers, const struct error *err);

/* Each of these two adds a user. A new layer has no folder until layer_open() makes it. */
struct layer *layer_find(struct layers *layers, const struct digest *key);
struct layer *layer_new(struct layers *layers);
/* From now on the layer is found by that key, unless another already is. */
void layer_share(struct layer *layer, const struct digest *key);
/* Takes NULL. */
void layer_release(struct layer *layer);

/* The rest is for any thread, while the layer has a user. */

/* Its folder's name in trees/. */
const char *layer_name(const struct layer *layer);
int layer_open(const struct layer *layer, struct error *err);
/* Whether it still holds the entries as they were added. A damaged layer is found no more. */
bool layer_is_intact(struct layer *layer, const Rrun__Entry *const *entries, size_t count);
