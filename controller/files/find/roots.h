/* Chooses the folders that a test sees on demand. */
#pragma once

#include "controller/files/find/finder.h"
#include "controller/files/find/mentions.h"
#include "controller/files/find/tree.h"

/* Those that the test may also write to: named ones, the project, and CMake's trees. */
void roots_add_workspace(struct finder *finder, struct tree *tree, const struct mentions *mentions);
/* The install prefixes of the programs and libraries that are in the tree by now. */
void roots_add_prefixes(struct finder *finder, struct tree *tree);
