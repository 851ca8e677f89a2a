/* All that a job was sent and all that it fetched, as one tree with no roots that can stand in for
 * its controller's. A file that it only looked at has no digest. */
#pragma once

#include "agent/trees/tree.h"

struct snapshot {
    const struct common_files *common; /* NULL, or the entries that come first */
    Rrun__Tree *own;
};

/* Not for the loop. `fetched` may be NULL. The result borrows from it and from the tree. */
struct snapshot snapshot_take(struct tree *tree, const Rrun__Tree *fetched, struct arena *arena);
