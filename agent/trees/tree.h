/* A tree as one controller described it, and what this runner took of it. Once it is ready it no
 * longer changes, and any thread may read it while the loop keeps a use of it. */
#pragma once

#include "agent/cache/layer.h"
#include "agent/trees/selection.h"
#include "base/path_set.h"

#include <pthread.h>

enum {
    /* From this many entries on, no job may cost a step for each. */
    TREE_LARGE_ENTRIES = 256
};

/* The entries of a large tree, which the records of all of its jobs have in common. */
struct common_files {
    const Rrun__Entry *const *entries;
    size_t count;
    struct buffer packed; /* a Record that holds only them */
    struct digest digest; /* of `packed` */
};

struct tree {
    uint32_t id;
    enum {
        TREE_ARRIVING,
        TREE_AWAITING_BASE,
        TREE_FETCHING,
        TREE_READY,
        TREE_FAILED
    } state;
    Rrun__Exit__Outcome failure;
    char *reason;
    bool is_forgotten; /* its controller no longer answers for it; only for the loop */

    struct tree_parts parts;
    struct selection selection;
    ARRAY(const Rrun__Entry *) chosen; /* the entries of the selection */
    /* The files among them, and its base's, by which a test could enter a driver. */
    ARRAY(const Rrun__Entry *) drivers;
    struct layer *layer;
    struct tree *base; /* mounted beneath it; NULL if it names none, or copied that one's entries */
    ARRAY(uint32_t) borrowed; /* for each copied entry, its place in the base */

    /* Only for tree.c. */
    struct tree_node *nodes, *by_path;
    pthread_mutex_t lock;         /* for the next two, which are made on first need */
    ARRAY(struct object) objects; /* sorted */
    struct common_files common;
};

/* A copy that borrows the entry's text, and that one thread may change or pack. */
static inline Rrun__Entry *entry_copy(const Rrun__Entry *entry, struct arena *arena)
{
    Rrun__Entry *copy = arena_copy(arena, entry, sizeof *entry);
    copy->before = NULL;
    return copy;
}

/* Among the entries that this runner took of a ready tree and its base. */
const Rrun__Entry *tree_lookup(const struct tree *tree, const char *path);
void tree_list(const struct tree *tree, const char *folder, struct strings *paths);

/* The rest is not for the loop. */

/* Whether its layer and its base's still are as they were made. No verdict leaves the runner
 * without this check. */
bool tree_is_intact(const struct tree *tree);
/* Whether one of its files is a link to the same object as that entry would be. */
bool tree_has_object(struct tree *tree, const Rrun__Entry *entry);
const struct common_files *tree_common_files(struct tree *tree);

/* Fills in `chosen` and the index, once the selection is final. */
void tree_index(struct tree *tree);
/* Frees what the tree owns, but for its layer and its base. */
void tree_clear(struct tree *tree);
