/* From a test's wishes to its tree. */
#pragma once

#include "controller/files/find/inventory.h"
#include "controller/files/find/wishes.h"

/* Without `on_demand`, the tree also gets whatever the test seems likely to open. `base` is NULL,
 * or from collect_base(). */
struct inventory *collect(struct workspace *workspace, const struct wishes *wishes,
                          const struct inventory *base, bool on_demand,
                          Rrun__Exit__Outcome *ret_outcome, struct error *err);
/* Only the folders that are to be sent. NULL on failure, which collect() will then describe. */
struct inventory *collect_base(struct workspace *workspace, const struct wishes *wishes);
