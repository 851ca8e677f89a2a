/* Finds GPUs from files and through NVML's helper, so no driver is loaded into the agent. */
#pragma once

#include "agent/devices/device.h"

/* Finds NVIDIA, Intel and AMD GPUs in sys/ and proc/ below devices_root(). A GPU whose driver does
 * not work is listed too, with its fault. `state_dir` is as for nvml_facts_open(). */
void devices_discover(const struct agent_config *config, const char *state_dir,
                      struct devices *devices);
