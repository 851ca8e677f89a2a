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
    bool discard;
    bool has_mounts;                   /* the sandbox is at its full level */
    bool has_chosen_driver, has_image; /* by --driver, and by an --image other than the runner's */
    bool quiet, verbose;
};
