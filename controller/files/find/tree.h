/* A list of files: what is sent up front, what may be fetched, and what may be written. One thread
 * builds it. Once it is sealed, only hashing changes it, and any thread may read it.
 */
#pragma once

#include "base/path_set.h"
#include "controller/files/find/layers.h"
#include "controller/files/find/workspace.h"
#include "proto/message.h"

struct tree_item {
    Rrun__Entry entry;
    const char *source; /* where a file's bytes are; NULL if they are not to be had */
    struct stamp stamp;
    struct digest digest;
    uint32_t group; /* the one that all programs which need this system file share, or 0 */
    bool dropped;
    UT_hash_handle hh;
};

struct tree {
    const struct workspace *workspace; /* NULL for a given one that serves no layer */
    bool is_given;                     /* it was made from a message */
    struct layer_stack layers;         /* those that it serves */
    Rrun__Layer **named_layers;        /* those that its files come from */
    size_t named_layer_count;
    struct strings own_drivers; /* the families that they bring */
    const struct tree *base;    /* lies beneath this one, or is NULL */
    struct arena arena;
    struct tree_item *by_path;       /* in the order of their making, so parents come first */
    ARRAY(struct tree_item *) items; /* those that are sent; set by tree_seal() */
    ARRAY(Rrun__Requirement *) requirements;
    uint32_t last_group;
    struct strings library_folders, rpath_libraries, runpath_folders;
    struct strings libraries; /* the caller's own that are sent, as the loader finds them */
    struct strings programs;  /* likewise, under each of their names; may repeat */
    struct strings drivers;   /* those libraries that an ICD file names, free of links */
    struct strings roots;
    bool differs; /* it holds something other than the caller's files are */
    /* The places from which written files come back. A shallow one is a wide folder: not its dot
     * files, nor the folders that it has already. */
    struct strings scopes, shallow_scopes;
    struct path_set whole_scopes;
    struct strings lookups, listings; /* what the command asked about last time */
    struct strings hints;             /* for a test that fails */

    ARRAY(struct tree_item *) unhashed;      /* files whose digests were not in the store */
    atomic_size_t taken_count, hashed_count; /* of `unhashed` */
};

struct tree *tree_new(const struct workspace *workspace);
/* Sealed and with its digests. See inputs_from_tree(). */
struct tree *tree_from_message(const Rrun__Tree *message, const char *folder);
void tree_set_layers(struct tree *tree, const struct layer_stack *layers);
void tree_free(struct tree *tree);

struct tree_item *tree_find(const struct tree *tree, const char *path);
/* The same, but also looks in the base. */
const struct tree_item *tree_find_sent(const struct tree *tree, const char *path);
/* Its parent must be there already. Group 0 is used on every runner. */
struct tree_item *tree_add(struct tree *tree, const struct fact *fact, uint32_t group);
void tree_add_trail(struct tree *tree, const struct trail *trail, uint32_t group);
/* Adds the path with all that is on the way to it. Gives its item, or NULL for "/" and
 * on failure. */
struct tree_item *tree_add_path(struct tree *tree, struct file_facts *facts, const char *path);
/* Puts `fact` at `path` in place of whatever is there. With NULL, the path is made to
 * be missing. */
void tree_put(struct tree *tree, const char *path, const struct fact *fact);
/* Whether the file can be read and is not hidden. Otherwise errno says why not. */
bool tree_may_send(const struct tree *tree, const struct fact *fact);
bool tree_has_root_of(const struct tree *tree, const char *path);
/* Whether the path lies in a root or in a layer. */
bool tree_serves(const struct tree *tree, const char *path);
/* The layer that serves the path, or NULL if a root does, or nothing. */
const struct file_layer *tree_layer_of(const struct tree *tree, const char *path);
/* Whether a file may be sent because a layer names it, as by a link. `layer` may be NULL. */
bool tree_lets_layer_name(const struct tree *tree, const struct file_layer *layer,
                          const struct fact *file);
/* Whether the runner's own file at the path comes before the caller's. */
bool tree_leaves_to_runner(const struct tree *tree, const char *path);
void tree_add_scope(struct tree *tree, const char *path);

void tree_seal(struct tree *tree);
/* Joins what has been added to a given tree with its own entries, which win. */
void tree_seal_given(struct tree *tree);
/* Takes what digests the store has. Gives true if that was all of them. */
bool tree_recall_digests(struct tree *tree);
/* Hashes the other files. Several threads may call it at once, and share the work. Gives true to
 * the one that finished the last file. */
bool tree_hash_files(struct tree *tree);

void entry_describe(Rrun__Entry *entry, mode_t mode, const struct stamp *stamp);
