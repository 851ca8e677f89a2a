/* The OpenCL CPU driver of a host that has no GPU. */
#pragma once

#include "proto/environment.h"

struct cpu_driver {
    char *name, *version; /* NULL if there is none */
};

/* Asking takes a tenth of a second, so the answer is kept in `state_dir` until a driver changes.
 * `libraries` are the paths of the runner's OpenCL drivers. Not for a running loop. */
void cpu_driver_find(const char *state_dir, const struct environment *runner,
                     const struct strings *libraries, struct cpu_driver *ret);
void cpu_driver_clear(struct cpu_driver *driver);
/* The libraries that the OpenCL loader would load on this machine with these variables. What it
 * reads to learn that is added to `read`, which may be NULL. */
void opencl_list_drivers(const struct environment *variables, struct strings *libraries,
                         struct strings *read);
