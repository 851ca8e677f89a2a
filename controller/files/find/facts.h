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
    const char *path;               /* no link lies on the way to it */
    const char *source;             /* where it is on this machine, if not at `path` */
    const struct file_layer *layer; /* NULL for the caller's own */
    const char *target;
    int error; /* of lstat() */
    mode_t mode;
    struct stamp stamp;
    UT_hash_handle hh;
};

/* Answers in place of this machine's file system; see whose.h. */
struct facts_look {
    const struct fact *(*get)(void *context, const char *path);
    /* Whether a path may end at `end` by way of this link. */
    bool (*may_lead)(void *context, const struct fact *link, const struct fact *end);
    void *context;
};

struct file_facts {
    struct facts_look look;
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

static inline const char *fact_source(const struct fact *fact)
{
    return fact->source ? fact->source : fact->path;
}

struct stamp stamp_of(const struct stat *info);
/* Facts stay valid until facts_clear(). */
const struct fact *facts_get(struct file_facts *facts, const char *path);
/* The same, with no regard to `look`. */
const struct fact *facts_get_own(struct file_facts *facts, const char *path);
/* The fact of that path, which the caller fills in if it is new. */
struct fact *facts_place(struct file_facts *facts, const char *path, bool *ret_is_new);
const struct fact *facts_get_child(struct file_facts *facts, const char *folder, const char *name);
/* `path` must be absolute. */
struct trail facts_follow(struct file_facts *facts, const char *path);
/* What the path names once links are followed, or NULL. */
const struct fact *facts_resolve(struct file_facts *facts, const char *path);
size_t facts_count(const struct file_facts *facts);
void facts_clear(struct file_facts *facts);

void trail_clear(struct trail *trail);
#define auto_trail __attribute__((cleanup(trail_clear)))
