/* For the weaker levels, which have no mounts: points a job's paths into its scratch copy. */
#pragma once

#include "agent/files/tree.h"
#include "sandbox/sandbox.h"

/* Fails if the job would still run one of the runner's files in place of the caller's. */
int relocate(const struct tree *tree, struct sandbox_spec *spec, struct environment *environment,
             struct arena *arena, struct error *err);
