/* Adds a program to a tree with all that it needs to start: interpreters, and libraries as the
 * loader would find them. What lies in a system folder is left for the runner to decide on. */
#pragma once

#include "controller/files/find/finder.h"
#include "controller/files/find/mentions.h"
#include "controller/files/find/tree.h"

/* If `lenient`, the program may never be run, so nothing that it lacks holds the job up. `bytes` is
 * NULL, or where the program's bytes are if an earlier test wrote it. */
int closure_add(struct finder *finder, struct tree *tree, const struct mentions *mentions,
                const char *path, const char *bytes, bool lenient, struct error *err);
/* The runner's driver would find a DRM_LIBRARY in LD_LIBRARY_PATH before its own. This sends that
 * one only to a runner that has none. */
void closure_add_drm(struct finder *finder, struct tree *tree, const struct mentions *mentions);
