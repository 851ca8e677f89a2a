/* Finds GPUs from files alone, so no driver is loaded into the agent. */
#pragma once

#include "agent/devices/device.h"

/* Finds NVIDIA, Intel and AMD GPUs in sys/ and proc/ below `root`, which is "" for this machine.
 * A GPU whose driver does not work is listed too, with its fault. */
void devices_discover(const char *root, struct devices *devices);
