/* Finds GPUs from files and through NVML's helper, so no driver is loaded into the agent. */
#pragma once

#include "agent/devices/nvml_facts.h"

/* Finds NVIDIA, Intel and AMD GPUs in sys/ and proc/ below `root`. A GPU whose driver does
 * not work is listed too, with its fault. */
void devices_discover(const char *root, struct nvml_facts *facts, struct devices *devices);
