/* One tree: what is sent up front, what may be fetched, and what may be written. */
#pragma once

#include "base/path_set.h"
#include "controller/files/find/workspace.h"

struct item {
    Rrun__Entry entry;
    const char *source; /* where a file's bytes are; NULL if they are not to be had */
    struct stamp stamp;
    struct digest digest;
    uint32_t group; /* the one that all programs which need this system file share, or 0 */
    bool dropped;
    UT_hash_handle hh;
};

struct inventory {
    struct workspace *workspace;
    const struct inventory *base; /* lies beneath this one, or is NULL */
    struct arena arena;
    struct item *by_path;       /* in the order of their making, so parents come first */
    ARRAY(struct item *) items; /* those that are sent; set by inventory_seal() */
    ARRAY(Rrun__Requirement *) requirements;
    uint32_t last_group;
    struct strings library_folders, rpath_libraries, runpath_folders;
    struct strings libraries; /* the caller's own that are sent, as the loader finds them */
    struct strings programs;  /* likewise, under each of their names */
    struct strings roots;
    bool differs; /* it holds something other than the caller's files are */
    /* The places from which written files come back. A shallow one is a wide folder: not its dot
     * files, nor the folders that it has already. */
    struct strings scopes, shallow_scopes;
    struct path_set whole_scopes;
    struct strings lookups, listings; /* what the command asked about last time */
    struct strings hints;             /* for a test that fails */

    size_t digested; /* how many of `items` have their digests */
    struct reading reading;
};

struct inventory *inventory_new(struct workspace *workspace);
void inventory_free(struct inventory *inventory);

struct item *inventory_find(const struct inventory *inventory, const char *path);
/* The same, but also looks in the base. */
const struct item *inventory_find_sent(const struct inventory *inventory, const char *path);
/* Its parent must be there already. Group 0 is used on every runner. */
struct item *inventory_add(struct inventory *inventory, const struct fact *fact, uint32_t group);
void inventory_add_trail(struct inventory *inventory, const struct trail *trail, uint32_t group);
/* Adds the path with all that is on the way to it. Gives its item, or NULL for "/" and
 * on failure. */
struct item *inventory_add_path(struct inventory *inventory, const char *path);
/* Puts `fact` at `path` in place of whatever is there. With NULL, the path is made to
 * be missing. */
void inventory_put(struct inventory *inventory, const char *path, const struct fact *fact);
/* Whether the file can be read and is not hidden. Otherwise errno says why not. */
bool inventory_may_send(const struct inventory *inventory, const struct fact *fact);
bool inventory_has_root_of(const struct inventory *inventory, const char *path);
void inventory_add_scope(struct inventory *inventory, const char *path);

void inventory_seal(struct inventory *inventory);
/* Works on the digests for a moment. Gives true once all are known. */
bool inventory_digest_some(struct inventory *inventory);

void entry_describe(Rrun__Entry *entry, mode_t mode, const struct stamp *stamp);
