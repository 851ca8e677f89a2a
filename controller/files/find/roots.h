/* Chooses the folders that a test sees on demand. */
#pragma once

#include "controller/files/find/finder.h"
#include "controller/files/find/mentions.h"
#include "controller/files/find/tree.h"

/* Those that the test may also write to: named ones, the project, and CMake's trees. */
void roots_add_workspace(struct finder *finder, struct tree *tree, const struct mentions *mentions);
/* The install prefixes of the programs and libraries that are in the tree by now. */
void roots_add_prefixes(struct finder *finder, struct tree *tree);
/* For a folder that a variable or an option leads to, as `why` tells. Gives false if only --root
 * can make it a root. */
bool roots_add_reached(struct finder *finder, struct tree *tree, const char *path, const char *why);
/* A tree with only the roots that are known before any library is looked for. It is quick. */
struct tree *roots_foresee(struct finder *finder, const char *cwd, const struct strings *programs);
