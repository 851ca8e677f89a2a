/* A tree as one controller described it: from its first part until its files are in a layer. */
#pragma once

#include "agent/files/layer.h"
#include "agent/files/selection.h"
#include "agent/files/transfer.h"

struct tree_node {
    const Rrun__Entry *entry;
    struct tree_node *first_child, *next;
    UT_hash_handle hh;
};

struct tree {
    uint32_t id;
    struct agent *agent;
    struct session *session; /* NULL once it is forgotten */
    unsigned users;
    enum {
        TREE_ARRIVING,
        TREE_FETCHING,
        TREE_READY,
        TREE_FAILED
    } state;
    Rrun__Exit__Outcome failure;
    char *reason;

    struct arena arena;
    struct tree_parts parts;
    struct selection selection;
    struct layer *layer;
    struct layer_writer writer; /* open while it is being fetched */
    struct tree_node *by_path;  /* made when it is first needed */
    struct want *wants;
    size_t want_count, pending;
    UT_hash_handle hh;
};

int tree_on_part(struct session *session, const struct frame *frame, struct error *err);
int tree_on_forget(struct session *session, const struct frame *frame, struct error *err);
void tree_forget(struct tree *tree);

/* Adds a user, if the session has that tree. */
struct tree *tree_find(struct session *session, uint32_t id);
void tree_release(struct tree *tree);
/* Whether no file of a ready tree was damaged since it was linked. */
bool tree_is_intact(struct tree *tree);
/* Among the entries of a ready tree that this runner took. */
const struct tree_node *tree_lookup(struct tree *tree, const char *path);
