/* What is never sent, served or written, and the one way in which a path from a runner
 * is opened. */
#pragma once

#include "base/error.h"
#include "controller/files/find/settings.h"

#include <sys/stat.h>

struct fence {
    const char *cwd;
    char *home;                  /* where the user's own files are; may be NULL */
    struct strings globs;        /* each starts with a slash, or else matches at any depth */
    struct strings paths;        /* rrun's own folders and keys */
    struct strings repositories; /* each .git that --root names, free of links */
    struct strings collected;    /* the globs of --collect */
    bool writes_back, shows_counters;
};

int fence_init(struct fence *fence, const struct file_settings *settings, struct error *err);
void fence_clear(struct fence *fence);

/* Whether the path, or a folder above it, is hidden by its name. Such a path is never written. */
bool fence_hides(const struct fence *fence, const char *path);
/* Whether it may not be read either. That leaves out the repositories that --root names. */
bool fence_withholds(const struct fence *fence, const char *path);
/* Whether --collect matches the path, or a folder above it. */
bool fence_collects(const struct fence *fence, const char *path);
/* Whether it is one of the counter files that tests start without; see counters.h. */
bool fence_resets(const struct fence *fence, const char *path);
/* Whether a file is one of rrun's identities, which are hidden under any name. */
bool fence_is_identity(int dir_fd, const char *path, uint64_t size);

/* Opens a regular file that is no identity, by a clean absolute path and with no link on the way.
 * Anything else gives ENOENT. */
int fence_open_file(const char *path, struct stat *ret);
