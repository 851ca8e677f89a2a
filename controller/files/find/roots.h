/* Chooses the folders that a test sees on demand. */
#pragma once

#include "controller/files/find/inventory.h"
#include "controller/files/find/wishes.h"

/* Those that the test may also write to: named ones, the project, and CMake's trees. */
void roots_add_workspace(struct inventory *inventory, const struct wishes *wishes);
/* The install prefixes of the programs and libraries that are in the tree by now. */
void roots_add_prefixes(struct inventory *inventory);
