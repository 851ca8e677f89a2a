/* The runner's GPU drivers, for a test that brings its own system. They lie beneath that system, so
 * whatever it has comes first: also a library that a driver needs, such as libstdc++. */
#pragma once

#include "agent/trees/selection.h"

/* Adds pairs as for sandbox_spec.beneath, for each family that is not among `own_drivers`. NULL
 * stands for all that a job can bring. Not for the loop. */
void lent_find(const struct runner_paths *runner, const struct strings *own_drivers,
               struct loader *loader, struct strings *pairs);
/* Adds the files of those libraries that a job's own driver takes the place of. Likewise. */
void lent_list_replaced(const struct runner_paths *runner, struct loader *loader,
                        struct strings *paths);
