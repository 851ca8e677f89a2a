/* Where paths can neither be mounted nor followed: points a job's paths into its scratch copy. Both
 * calls fail if the job would still run one of the runner's files in place of the caller's. */
#pragma once

#include "agent/jobs/isolation.h"
#include "agent/trees/tree.h"

/* DT_RPATH beats LD_LIBRARY_PATH, so the loader cannot be steered away from the runner's files at
 * those paths. This hashes them, so it is not for the loop. */
int relocate_check_rpath(const struct tree *tree, struct error *err);
int relocate(const struct tree *tree, const struct isolation *isolation, struct sandbox_spec *spec,
             struct environment *environment, struct arena *arena, struct error *err);
