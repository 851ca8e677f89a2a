/* Keeps the runner's driver in sight. A caller's folder hides the runner's of the same name, and
 * the caller's copy of a driver is withheld, so the test would otherwise have none. */
#pragma once

#include "agent/trees/tree.h"

/* What was found in the runner's folders. The trees of one call share it, from any thread, so each
 * folder is searched once for a call, and the next call sees a driver that was upgraded. */
struct surveys *surveys_new(void);
void surveys_free(struct surveys *surveys);

/* Fills in `beneath` and `driver_folders` of an indexed tree's selection. */
void beneath_find(struct tree *tree, struct surveys *surveys, struct loader *loader);
