/* The trees of one call of rrun: each from its first part, through the work that puts its files in
 * a layer, until its last user is gone. All of this is for the loop. */
#pragma once

#include "agent/cache/cache.h"
#include "agent/trees/tree.h"
#include "proto/environment.h"

/* What these point to outlives every tree. */
struct tree_settings {
    struct cache *cache;
    const struct strings *system_paths, *device_nodes; /* the sandbox's, which never change */
    const struct environment *environment;             /* the runner's; read only on the loop */
};

/* The tree has become TREE_READY or TREE_FAILED. */
typedef void tree_callback(void *context, struct tree *tree);

struct trees *trees_new(const struct tree_settings *settings, const struct caller *caller,
                        struct supplier *supplier, tree_callback *on_settled, void *context);
/* Forgets every tree, and makes no more calls. Trees that have users live on. */
void trees_free(struct trees *trees);

/* For TREE and FORGET frames. */
int trees_on_part(struct trees *trees, const struct frame *frame, struct error *err);
int trees_on_forget(struct trees *trees, const struct frame *frame, struct error *err);

/* Adds a user, if there is such a tree. */
struct tree *trees_find(struct trees *trees, uint32_t id);
/* Takes NULL. */
void tree_release(struct tree *tree);
