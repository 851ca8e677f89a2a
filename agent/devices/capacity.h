/* How much memory each GPU has. */
#pragma once

#include "agent/devices/device.h"

/* Sets `memory_bytes` of those that neither discovery nor the config gave one, and `gauge` of all.
 * `root` is devices_root(). Not for a running loop. */
void devices_find_memory(const char *root, struct devices *devices);
