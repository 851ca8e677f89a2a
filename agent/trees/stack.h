/* Puts a tree on its base, which must be ready. */
#pragma once

#include "agent/trees/tree.h"

/* If the two layers would look like one, makes that tree->base, and takes the files that it has
 * out of the tree's selection. */
bool stack_on_base(struct tree *tree, struct tree *base);
/* Otherwise the tree gets the base's entries as its own, and must be selected from again. */
void stack_flatten(struct tree *tree, const struct tree *base);
