/* What the making of one tree has read from the disk, kept for the next. Only one thread at a time
 * may use a finder. */
#pragma once

#include "base/loader.h"
#include "controller/files/find/workspace.h"

/* As a build tree's cache file spells them. Either may be NULL. */
struct cmake_paths {
    char *source, *build;
};

struct finder {
    const struct workspace *workspace;
    struct file_facts facts;
    struct layer_facts *layer_facts;
    struct loader loader;
    struct strings searched; /* folders that have been searched for drivers */
    struct build_tree *build_trees;
};

/* Reads each build tree's file once, since the loop asks too. Valid until finder_clear(). */
const struct cmake_paths *finder_read_cmake(struct finder *finder, const char *build);
/* The facts of one layer, by the paths at which a test sees them. */
struct file_facts *finder_facts_of(struct finder *finder, const struct file_layer *layer);
/* Whether the folder has yet to be searched for drivers. It counts as searched from now on. */
bool finder_begin_search(struct finder *finder, const char *folder);
/* Forgets all that it has read, and stays ready for use. */
void finder_clear(struct finder *finder);
