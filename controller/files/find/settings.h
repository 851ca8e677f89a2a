/* What a call says about its files. */
#pragma once

#include "base/strings.h"

/* Borrows its strings and lists. */
struct file_settings {
    const char *cwd; /* absolute, and free of links */
    const char *cache_dir;
    /* rrun's other folders and its keys, which no test may see. Any may be NULL. */
    const char *private_paths[4];
    struct strings send, roots, hide;
    struct strings collect; /* globs of the files that come back from a suite to their own paths */
    uint64_t delta_cache_bytes;
    bool discard;
    bool writes_back;    /* all written files come back to their own paths, as for one program */
    bool shows_counters; /* see counters.h */
    bool on_demand;      /* the sandbox is at a level that can have files on demand */
    bool has_mounts;     /* the sandbox is at its full level */
    bool has_chosen_driver, has_image; /* by --driver, and by an --image other than the runner's */
    bool quiet, verbose;
};
