/* What the making of one tree has read from the disk, kept for the next. Only one thread at a time
 * may use a finder. */
#pragma once

#include "base/loader.h"
#include "controller/files/find/workspace.h"

struct finder {
    const struct workspace *workspace;
    struct file_facts facts;
    struct loader loader;
    struct strings searched;          /* folders that have been searched for drivers */
    char *cmake_build, *cmake_source; /* the last pair that was looked up */
};

/* The source tree that the cache file of a CMake build tree names, or NULL. Valid until the next
 * call. */
const char *finder_cmake_source(struct finder *finder, const char *build);
/* Whether the folder has yet to be searched for drivers. It counts as searched from now on. */
bool finder_begin_search(struct finder *finder, const char *folder);
/* Forgets all that it has read, and stays ready for use. */
void finder_clear(struct finder *finder);
