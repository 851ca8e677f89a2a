/* Keeps the runner's driver in sight. A caller's folder hides the runner's of the same name, and
 * the caller's copy of a driver is withheld, so the test would otherwise have none. */
#pragma once

#include "agent/trees/tree.h"

/* Fills in `beneath` and `driver_folders` of an indexed tree's selection. */
void beneath_find(struct tree *tree, struct loader *loader);
