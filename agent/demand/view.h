/* The folders at the top of the FUSE mount, each of which is a view of a mirror. A view serves one
 * job at a time, which tells whose every request is, and then the next job of that session, which
 * finds the kernel's caches warm. */
#pragma once

#include "agent/demand/placing.h"

#define FUSE_USE_VERSION 35
#include <fuse_lowlevel.h>

struct view {
    uint32_t serial; /* the upper half of its inode numbers; never used twice */
    size_t slot;
    char name[24];
    uint64_t lookups; /* of that name */
    struct views *views;
    struct mirror *mirror;
    struct demand_client *client;       /* NULL while it is idle */
    ARRAY(const struct node *) changed; /* those of which the kernel has been told */
    struct view_folder *folder;         /* without FUSE, from its first such job on */
    UT_hash_handle hh;
};

struct view_slot {
    struct view *view;       /* or NULL */
    uint64_t rests_until_ms; /* while the kernel may take the name for the last view's */
};

struct views {
    uid_t uid; /* who owns every file */
    gid_t gid;
    struct fuse_session *fuse; /* NULL while nothing is mounted */
    struct view *by_serial;
    ARRAY(struct view_slot) slots;
    uint32_t last_serial;
};

struct view *view_new(struct views *views, struct mirror *mirror);
/* Gives for how many seconds the kernel need not ask for the view's name again. */
double view_note_lookup(struct view *view);
/* Gives true the first time for each node. */
bool view_note_change(struct view *view, const struct node *node);
void view_free(struct view *view);
