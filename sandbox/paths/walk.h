/* Finds what a path leads to in a test's view, name by name as the kernel does, and has what lies
 * on the way fetched. The view is the runner's system folders, /proc and /dev; elsewhere it is the
 * upper folder over the lower ones. */
#pragma once

#include "sandbox/paths/lower.h"

#include <limits.h>

struct place {
    enum {
        IN_RUNNER,
        IN_UPPER,
        IN_LOWER
    } where;
    mode_t mode;               /* 0 if only its folder is there */
    struct lower_entry *entry; /* with IN_LOWER, unless nothing is there */
    /* The path leads the kernel to it as it stands, once a lower name has been placed. */
    bool is_direct;
    bool is_through_proc; /* it ends in, or goes on from, a link such as /proc/self/fd/3 */
    bool is_unsupplied;   /* the walk's error is the agent's, and not what the kernel would say */
    const char *suffix;   /* "/" or "/." if the path ended so, or "" */
    char path[PATH_MAX];  /* clean; with IN_RUNNER it is the runner's own path */
};

struct walk_order {
    pid_t tid;
    int dir_fd; /* the thread's */
    const char *path;
    enum sandbox_want want; /* of the last name */
    enum {
        LAST_FOLLOWED,
        LAST_KEPT, /* a link is not followed, unless a slash ends the path */
        LAST_NAMED /* nor then, as the call is about the name itself */
    } last;
    bool changes; /* the call would make or change what it finds */
};

/* After the mounts, if there are any. Adds the frame to `lower`. */
struct walker *walker_new(struct lower *lower, int upper_fd, const struct sandbox_config *config,
                          const struct sandbox_spec *spec);
/* Tells that the real folder `real` is what the test knows as `seen`. */
void walker_add_alias(struct walker *walker, const char *real, const char *seen);
/* What the test knows a real path as, or NULL if that is none of its own. */
char *walker_unalias(const struct walker *walker, const char *real);

/* Also gives EBADF if a relative path starts in no folder that has a path, and EOVERFLOW if the
 * whole path would be longer than PATH_MAX. */
int walk(struct walker *walker, const struct walk_order *order, struct place *ret);
