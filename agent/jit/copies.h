/* What tests start with: copies of one user's caches as they were at some moment, made of hard
 * links, in the agent's trees/. A copy serves many tests, and never changes while it has one. None
 * of this is for the loop, and it is for one thread at a time. */
#pragma once

#include "agent/jit/store.h"

struct cache_copy {
    char *path, *home_path; /* the folder, and the home in it */

    /* Only for copies.c. */
    char cache[CACHE_NAME_BYTES];
    uint64_t log_number, log_bytes; /* how far it has followed its cache */
    uint64_t next_copy_us;          /* before then, no further copy of that cache is made */
    unsigned users;
    bool is_retired;
};

/* Zeroed, it needs only `config`. */
struct cache_copies {
    const struct sandbox_config *config;
    ARRAY(struct cache_copy *) list; /* the one that was taken last comes last */
};

/* Adds a user. Gives NULL and sets errno on failure. */
struct cache_copy *copies_take(struct cache_copies *copies, int user_fd,
                               const struct kernel_cache *cache, const char *home);
/* Takes NULL. */
void copies_release(struct cache_copies *copies, struct cache_copy *copy);
/* A copy keeps its cache's files on the disk. This removes each as soon as it has no user. */
void copies_retire_all(struct cache_copies *copies);
