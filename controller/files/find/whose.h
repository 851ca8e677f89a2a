/* Whose file is at a path, for a test that brings layers. While a finder looks through them, its
 * facts and its loader see what the test will:
 *
 *     below a root, named by --send, or in the working folder    the caller's
 *     what a layer has                                           the layer's
 *     anything else, outside an image's system folders           the caller's */
#pragma once

#include "controller/files/find/finder.h"
#include "controller/files/find/mentions.h"
#include "controller/files/find/tree.h"

struct layered_look {
    struct finder *finder;
    struct tree *tree;
    const char *cwd;
    struct strings sent; /* free of links */
};

/* For a tree that has its workspace's roots and its working folder. Without layers these do
 * nothing. */
void whose_begin(struct layered_look *look, struct finder *finder, struct tree *tree,
                 const struct mentions *mentions);
void whose_end(struct layered_look *look);
