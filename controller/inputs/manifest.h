/* One tree: what is sent up front, what may be fetched, and what may be written. */
#pragma once

#include "controller/inputs/workspace.h"

struct item {
    Rrun__Entry entry;
    const char *source; /* where a file's bytes are; NULL if they are not to be had */
    struct stamp stamp;
    struct digest digest;
    bool dropped;
    UT_hash_handle hh;
};

/* A place from which written files come back. */
struct scope {
    const char *path;
    bool shallow; /* a wide folder: not its dot files, nor the folders that it has already */
};

struct manifest {
    struct workspace *workspace;
    struct arena arena;
    struct item *by_path;       /* in the order of their making, so parents come first */
    ARRAY(struct item *) items; /* those that are sent; set by manifest_seal() */
    ARRAY(Rrun__Requirement *) requirements;
    uint32_t last_group;
    struct strings library_folders, rpath_libraries, runpath_folders;
    struct strings libraries; /* the caller's own that are sent, as the loader finds them */
    struct strings programs;  /* likewise, under each of their names */
    struct strings roots;
    bool differs; /* it holds something other than the caller's files are */
    ARRAY(struct scope) scopes;
    struct strings lookups, listings; /* what the command asked about last time */
    struct strings hints;             /* for a test that fails */

    size_t digested; /* how many of `items` have their digests */
    struct reading reading;
};

struct manifest *manifest_new(struct workspace *workspace);
void manifest_free(struct manifest *manifest);

struct item *manifest_find(const struct manifest *manifest, const char *path);
/* Its parent must be there already. Group 0 is used on every runner. */
struct item *manifest_add(struct manifest *manifest, const struct fact *fact, uint32_t group);
void manifest_add_trail(struct manifest *manifest, const struct trail *trail, uint32_t group);
/* Adds the path with all that is on the way to it. Gives its item, or NULL for "/" and on failure.
 */
struct item *manifest_add_path(struct manifest *manifest, const char *path);
/* Puts `fact` at `path` in place of whatever is there. With NULL, the path is made to be missing.
 */
void manifest_put(struct manifest *manifest, const char *path, const struct fact *fact);
/* Whether the file can be read and is not hidden. Otherwise errno says why not. */
bool manifest_may_send(const struct manifest *manifest, const struct fact *fact);
bool manifest_has_root_of(const struct manifest *manifest, const char *path);
void manifest_add_scope(struct manifest *manifest, const char *path);

void manifest_seal(struct manifest *manifest);
/* Works on the digests for a moment. Gives true once all are known. */
bool manifest_digest_some(struct manifest *manifest);

void entry_describe(Rrun__Entry *entry, mode_t mode, const struct stamp *stamp);
