/* Sets of libraries by path and content: those that a job has, and those that may have compiled a
 * cache's kernels. Nothing tells a compiler from any other library, so all count. So does each
 * program that the job's command does not name, since a runtime may start its compiler. */
#pragma once

#include "agent/trees/tree.h"
#include "proto/jit.pb-c.h"

#include <uthash.h>

/* The numbers are stored. */
enum library_kind {
    LIBRARY_SENT,    /* in a cache: every job that uses the cache must have been sent it */
    LIBRARY_LOADED,  /* a program, opened on demand, or sent to only some of a cache's jobs */
    LIBRARY_LINK,    /* on the way to one; its digest is that of its target's name */
    LIBRARY_RUNNERS, /* its digest is that of its inode, size and mtime */
};

struct library {
    const char *path;
    struct digest digest; /* all zeros if nothing is there */
    enum library_kind kind;
    int64_t built_ns; /* the mtime of a job's file; 0 for all else */
    UT_hash_handle hh;
};

/* A zeroed one is empty. It keeps the order in which they were added. */
struct library_set {
    struct library *by_path;
    struct arena arena;
    int64_t begun_ns; /* of a cache's: when the cache was made */
};

#define library_each(each, set)                                                                    \
    for (const struct library *each = (set)->by_path; each; each = each->hh.next)

const struct library *libraries_find(const struct library_set *set, const char *path);
/* The first of a path stays. */
void libraries_add(struct library_set *set, const char *path, struct digest digest,
                   enum library_kind kind);
void library_set_clear(struct library_set *set);
#define auto_libraries __attribute__((cleanup(library_set_clear)))

/* Of a file or link of the caller's. Takes NULL. */
struct digest library_digest_of_entry(const Rrun__Entry *entry);
struct digest library_digest_on_runner(const char *path);

/* Those that came with the tree, the newest first, and the runner's that its programs need. */
void libraries_add_of_tree(struct library_set *set, const struct tree *tree,
                           const Rrun__Start *start);
/* Those that a job opened on demand. `fetched` may be NULL. */
void libraries_add_fetched(struct library_set *set, const Rrun__Tree *fetched,
                           const Rrun__Start *start);

/* One of `used` that is another build of one of `kept`, or NULL. */
const struct library *libraries_find_rival(const struct library_set *kept,
                                           const struct library_set *used);
/* Whether a job's library is not among `kept`, and is younger than that cache. It may then have
 * taken the place of one with another name, or of the runner's. */
bool library_is_latecomer(const struct library_set *kept, const struct library *library);

void libraries_unpack(struct library_set *set, const Rrun__KeptKernels *message);
void libraries_pack(const struct library_set *set, Rrun__KeptKernels *message, struct arena *arena);
