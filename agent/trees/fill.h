/* Gets a layer for a tree whose entries are chosen: one with the same content that is still intact,
 * or a new one, for which it fetches what the store lacks. */
#pragma once

#include "agent/cache/cache.h"
#include "agent/trees/tree.h"

/* Hands over a use of the layer, or gives NULL and why. The fill is gone by then. */
typedef void fill_callback(void *context, struct layer *layer, Rrun__Exit__Outcome failure,
                           const struct error *err);

/* `done` is called exactly once, never from within these functions, and the tree must live until
 * then. `key` stands for the tree's content. */
struct fill *fill_start(const struct tree *tree, const struct digest *key, struct cache *cache,
                        struct workers *workers, struct supplier *supplier, fill_callback *done,
                        void *context);
/* The supplier is used no more, and `done` will get no layer. */
void fill_cancel(struct fill *fill);
