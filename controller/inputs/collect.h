/* From a test's wishes to its tree. */
#pragma once

#include "controller/inputs/inventory.h"
#include "controller/inputs/wishes.h"

/* Without `on_demand`, the tree also gets whatever the test seems likely to open. */
struct inventory *collect(struct workspace *workspace, const struct wishes *wishes, bool on_demand,
                          Rrun__Exit__Outcome *ret_outcome, struct error *err);
