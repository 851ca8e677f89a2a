/* Intel's GPUs: their architectures, and the tiles of a Data Center GPU Max (PVC). */
#pragma once

#include "agent/devices/sysfs.h"

/* Adds a device for `card`, or one for each of its tiles. */
void intel_add(const struct pci_device *pci, struct device *card, struct devices *devices);
/* Sets each one's `rank`, once all are there. */
void intel_rank(struct devices *devices);
