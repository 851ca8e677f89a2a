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
/* A DRM_LIBRARY in the test's LD_LIBRARY_PATH would take the place of the one that the runner's
 * driver was built with. This adds it such that only a runner which has none gets it. */
void closure_add_drm(struct finder *finder, struct tree *tree, const struct mentions *mentions);
/* The program that `#!/usr/bin/env ARGUMENT` runs, or NULL if that cannot be told. */
char *closure_command_of_env(const char *argument);
