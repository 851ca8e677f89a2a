/* NVIDIA's GPUs: their nodes, their compute capability and their MIG instances. */
#pragma once

#include "agent/devices/nvml_facts.h"
#include "agent/devices/sysfs.h"

#define NVIDIA_GPUS "/proc/driver/nvidia/gpus"

/* Adds a device for `card`, with what files tell. */
void nvidia_add(const struct pci_device *pci, struct device *card, struct devices *devices);
/* For the cards that are this agent's to use: has their missing nodes made, adds what NVML tells,
 * and replaces one in MIG mode by its instances. */
void nvidia_complete(const char *root, struct nvml_facts *facts, struct devices *devices);
