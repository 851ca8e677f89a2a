/* The test's own process, from its birth to its exec. */
#pragma once

#include "sandbox/supervise.h"

/* Closes nothing of `stdio`. If only the exec fails, this reports that and ends the init. */
int launch_test(struct supervisor *supervisor, const int stdio[3], struct error *err);
