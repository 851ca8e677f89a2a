/* From a test's mentions to its tree. */
#pragma once

#include "controller/files/find/finder.h"
#include "controller/files/find/mentions.h"
#include "controller/files/find/tree.h"

/* Without `on_demand`, the tree also gets whatever the test seems likely to open. `base` is NULL,
 * or from collect_base(). */
struct tree *collect(struct finder *finder, const struct mentions *mentions,
                     const struct tree *base, bool on_demand, Rrun__Exit__Outcome *ret_outcome,
                     struct error *err);
/* Only the folders that are to be sent. NULL on failure, which collect() will then describe. */
struct tree *collect_base(struct finder *finder, const struct mentions *mentions);
/* For a tree that was given as a message and has its workspace: serves the layers of `mentions`
 * beneath its entries, and adds what a driver among them needs. Gives -1 if that cannot be had. */
int collect_beneath(struct tree *tree, const struct mentions *mentions, struct error *err);
