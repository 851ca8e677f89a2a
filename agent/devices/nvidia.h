/* NVIDIA's GPUs: their nodes, their compute capability and their MIG instances. */
#pragma once

#include "agent/devices/sysfs.h"

#define NVIDIA_GPUS "/proc/driver/nvidia/gpus"

/* Adds a device for `card`, with what files tell. */
void nvidia_add(const struct pci_device *pci, struct device *card, struct devices *devices);
/* For the cards that are this agent's to use: has their missing nodes made, adds what NVML tells,
 * and replaces one in MIG mode by its instances. `state_dir` is as for nvml_facts_open(). */
void nvidia_complete(const struct agent_config *config, const char *state_dir,
                     struct devices *devices);
