/* The OpenCL CPU driver of a host that has no GPU. */
#pragma once

#include "proto/environment.h"

struct cpu_driver {
    char *name, *version; /* NULL if there is none */
};

/* Asking takes a tenth of a second, so the answer is kept in `state_dir` until a driver changes.
 * Not for a running loop. */
void cpu_driver_find(const char *state_dir, const struct environment *runner,
                     struct cpu_driver *ret);
void cpu_driver_clear(struct cpu_driver *driver);
/* The libraries that the OpenCL loader would load with the runner's variables. */
void opencl_list_drivers(const struct environment *runner, struct strings *libraries);
