/* A cache of lstat() and readlink(), so that a suite asks the kernel about each path once. A zeroed
 * one is empty. Only one thread at a time may use it. */
#pragma once

#include "base/strings.h"

#include <sys/stat.h>
#include <uthash.h>

/* Any change to a file changes its stamp. */
struct stamp {
    uint64_t device, inode, size;
    int64_t mtime_ns, ctime_ns;
};

struct fact {
    const char *path; /* no link lies on the way to it */
    const char *target;
    int error; /* of lstat() */
    mode_t mode;
    struct stamp stamp;
    UT_hash_handle hh;
};

struct file_facts {
    struct fact *by_path;
    struct arena arena;
};

/* The folders and links on the way to a path, in the order in which the kernel meets them. */
struct trail {
    ARRAY(struct trail_step {
        const struct fact *fact;
        bool is_last; /* no component follows it: it is the end, or a link to the end */
    }) steps;
    const struct fact *end; /* what the path names, or else the first thing that is missing */
    int error;
};

struct stamp stamp_of(const struct stat *info);
/* Facts stay valid until facts_clear(). */
const struct fact *facts_get(struct file_facts *facts, const char *path);
const struct fact *facts_get_child(struct file_facts *facts, const char *folder, const char *name);
/* `path` must be absolute. */
struct trail facts_follow(struct file_facts *facts, const char *path);
/* What the path names once links are followed, or NULL. */
const struct fact *facts_resolve(struct file_facts *facts, const char *path);
size_t facts_count(const struct file_facts *facts);
void facts_clear(struct file_facts *facts);

void trail_clear(struct trail *trail);
#define auto_trail __attribute__((cleanup(trail_clear)))
