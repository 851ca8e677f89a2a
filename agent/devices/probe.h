/* The agent is static and cannot load a driver, so it carries small dynamic programs that do. They
 * are in probe/. None of this is for a running loop. */
#pragma once

#include "base/strings.h"

enum probe {
    PROBE_NVML,
    PROBE_OPENCL
};

/* Gives a socket that is the probe's input and output, or -1. It has only these variables. The
 * agent reaps it with its other children. */
int probe_start(enum probe probe, const struct strings *variables);
/* Adds the lines up to one that reads "end". Gives false if the probe dies or hangs before that. */
bool probe_read_answer(int fd, struct strings *lines);
