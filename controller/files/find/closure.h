/* Adds a program to a tree with all that it needs to start: interpreters, and libraries as the
 * loader would find them. What lies in a system folder is left for the runner to decide on. */
#pragma once

#include "controller/files/find/inventory.h"
#include "controller/files/find/wishes.h"

/* If `lenient`, the program may never be run, so nothing that it lacks holds the job up. `bytes` is
 * NULL, or where the program's bytes are if an earlier test wrote it. */
int closure_add(struct inventory *inventory, const struct wishes *wishes, const char *path,
                const char *bytes, bool lenient, struct error *err);
