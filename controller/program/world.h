/* Notices that rrun was started as one of several processes that mean to work together. */
#pragma once

#include "base/error.h"

/* Fails if mpirun, srun or torchrun started several copies of this call. Each program would run in
 * a sandbox of its own and take itself for the whole world, so the test could pass untried. */
int world_check_alone(struct error *err);
