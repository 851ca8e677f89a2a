/* Puts a job's own driver in force: its variables, its ICD files, and covers on the runner's. */
#pragma once

#include "agent/trees/tree.h"
#include "proto/environment.h"
#include "sandbox/sandbox.h"

/* These go before the job's own, and so give way only to what was set on purpose. */
void brought_driver_add_variables(const Rrun__Layer *driver, struct environment *environment,
                                  struct arena *arena);
/* Puts its folders first in a resolved environment's LD_LIBRARY_PATH. Fails if that is pinned. */
int brought_driver_lead_search(const Rrun__Layer *driver, struct environment *environment,
                               struct arena *arena, struct error *err);
int brought_driver_add_to_spec(const Rrun__Layer *driver, const struct tree *tree,
                               struct sandbox_spec *spec, struct error *err);
