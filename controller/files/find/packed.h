/* Trees and listings as the bytes of their frames. Packing a large one takes long, so it is done
 * off the loop, and for a tree only once however many runners get it. */
#pragma once

#include "controller/files/find/tree.h"

/* The payloads of a message that is sent in parts. */
struct parts {
    ARRAY(struct buffer) list;
};

/* The tree's digests must be known. The last part lacks `roots` and `base_tree`, which depend on
 * the runner. */
void parts_of_tree(const struct tree *tree, struct parts *ret);
void parts_of_listing(const Rrun__Listing *listing, struct parts *ret);
void parts_clear(struct parts *parts);
