/* How much memory each GPU has. */
#pragma once

#include "agent/devices/device.h"

/* Sets `memory_bytes` of those that lack it, and `gauge` of all. Asking a driver can take seconds,
 * so its answers are kept in `state_dir` until the next boot. With NULL, it is always asked. Not
 * for a running loop. */
void devices_find_memory(const struct agent_config *config, const char *state_dir,
                         struct devices *devices);
