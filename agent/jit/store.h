/* The kernel caches on disk, which several agents may share:
 *
 *     jit-1/USER/CACHE/about    a KeptKernels message; its mtime is that of the last use
 *     jit-1/USER/CACHE/home/    the files, which are replaced but never changed
 *     jit-1/USER/CACHE/log      the paths of those that were added, each with a NUL after it
 *
 * Whoever reads or changes a cache holds the lock of its user's folder. Only making, freeing
 * and setting the limit are for the loop. */
#pragma once

#include "agent/jit/additions.h"
#include "agent/jit/match.h"

/* Touches no file until it is used. It borrows `config`. */
struct jit_store *jit_store_new(const char *state_dir, const struct sandbox_config *config);
void jit_store_set_limit(struct jit_store *store, uint64_t limit_bytes);
/* The most that one cache may hold. For any thread. */
uint64_t jit_store_cache_max_bytes(const struct jit_store *store);

/* Gives the descriptor of the user's folder, which holds the lock until it is closed. */
int jit_store_lock(const struct jit_store *store, const char *user, struct error *err);

enum {
    CACHE_NAME_BYTES = 64
};

struct kernel_cache {
    char name[CACHE_NAME_BYTES]; /* "" if there is none */
    uint64_t log_number, log_bytes, bytes, files;
    struct library_set libraries;
};

/* Finds the oldest cache that the job may use, or makes one. If it adds to `unknown`, it does
 * neither, and must be called again with those answers. */
int jit_store_choose(struct jit_store *store, int user_fd, const struct jit_need *need,
                     const struct library_set *answers, struct library_set *unknown,
                     struct kernel_cache *ret, struct error *err);
/* Adds the paths in the log from that offset on. Gives -1 and sets errno on failure. */
int jit_store_read_log(int user_fd, const struct kernel_cache *cache, uint64_t offset,
                       struct strings *paths);
/* `used` are the libraries of the test that made the additions. */
void jit_store_add(struct jit_store *store, int user_fd, const char *name,
                   const struct library_set *used, struct additions *additions);
void jit_store_remove(struct jit_store *store, int user_fd, const char *name);

/* If the limits may have been passed, removes the caches that were used longest ago. Gives whether
 * any has been removed since the last call. The caller must hold no lock. */
bool jit_store_prune(struct jit_store *store);
/* Takes NULL. */
void jit_store_free(struct jit_store *store);
