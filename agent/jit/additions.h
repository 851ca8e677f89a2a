/* What one test would add to a kernel cache, copied aside until its verdict is known. None of this
 * is for the loop. */
#pragma once

#include "sandbox/sandbox.h"

enum {
    JIT_FILES_MAX = 100000 /* in one cache */
};

struct addition {
    char *path;     /* below the home */
    ino_t replaces; /* the file that the test started with, or 0 */
    bool is_overtaken;
};

struct additions {
    char *folder; /* holds each file under its place in `list` */
    ARRAY(struct addition) list;
    uint64_t bytes;
};

/* Takes the plain files of the kept folders that differ from those below `base_fd`, which may be
 * -1. Fails, and takes nothing, past `max_bytes`. */
int additions_take(struct additions *ret, const struct sandbox_config *config, int home_fd,
                   int base_fd, uint64_t max_bytes, struct error *err);
/* Moves them below `cache_fd`, and adds to the two totals. */
void additions_apply(struct additions *additions, int cache_fd, uint64_t *bytes, uint64_t *files);
void additions_clear(struct additions *additions);

/* A path in the agent's work folder at which nothing is yet. */
char *jit_work_path(const struct sandbox_config *config);
