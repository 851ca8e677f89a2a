/* What the agent knows of the files below one set of a caller's roots. A mirror belongs to one
 * session, so each call of rrun sees the files afresh; within it, what was seen first holds. */
#pragma once

#include "agent/trees/tree.h"

#include <uthash.h>

struct node {
    uint32_t number; /* a parent's is below its children's; the root's is 0 */
    uint32_t place;  /* among its parent's children */
    Rrun__Entry entry;
    struct digest digest;
    struct node *parent;
    ARRAY(struct node *) children; /* only ever added to */
    unsigned questions;            /* how often a name in it had to be asked for */
    bool complete;                 /* a name that is not among its children is not there */
    bool came_unasked;             /* its listing did, on a guess or with one name in an image */
    bool was_served;               /* the kernel may hold its bytes, so they must not change */
    bool has_changed;              /* between its listing and its first opening */
    bool was_met;                  /* it is in `met`, or came with a tree */
    enum {
        GUESS_NONE,
        GUESS_ASKED,
        GUESS_ANSWERED,
        GUESS_RIGHT
    } guess; /* only for ahead.c */
    UT_hash_handle hh;
};

/* Only the loop changes a mirror. It holds the lock to do so, and other threads hold it to read a
 * node's entry, digest, children or `was_met`. */
struct mirror {
    pthread_mutex_t lock;
    struct strings roots;
    struct node *by_path;
    ARRAY(struct node *) nodes;
    ARRAY(const struct node *) met; /* what tests have looked at or listed */
    ARRAY(uint32_t) large_trees;    /* the ids of those that it has learnt from */
    struct arena arena;
    bool is_spoilt; /* it has failed a job, so no further job may use it */
    /* Only for ahead.c. */
    struct {
        uint64_t file_questions, folder_questions;
        uint64_t allowance_bytes;
        struct strings suffixes; /* of the files that tests have asked for */
    } ahead;
};

/* Its memory is counted in `*held_bytes`. */
struct mirror *mirror_new(const struct strings *roots, size_t *held_bytes);
void mirror_free(struct mirror *mirror);

/* NULL if nothing is known. A node may also be known to be GONE. */
struct node *mirror_find(const struct mirror *mirror, const char *path);

/* Gives false if the mirror is full. */
bool mirror_learn(struct mirror *mirror, const Rrun__Listing *listing);
void mirror_learn_from_tree(struct mirror *mirror, const struct tree *tree);
/* Notes that a test has looked at the node. Gives true if that is news. */
bool mirror_meet(struct mirror *mirror, struct node *node);
/* Takes a file's digest, and its size and mtime unless it was served. NULL forgets the digest. */
void mirror_set_content(struct mirror *mirror, struct node *node, const Rrun__Entry *entry);
