/* AMD's GPUs, and the partitions of an Instinct MI300 and its like. */
#pragma once

#include "agent/devices/sysfs.h"

/* A GPU as ROCm sees it: a node of the topology of KFD, the kernel's compute driver. */
struct kfd_node {
    char *folder;
    int64_t minor;    /* of its render node */
    int64_t target;   /* 90402 is gfx942 */
    char address[32]; /* on the PCI bus, but a partition has its number in the function's place */
    unsigned rank;    /* its index for ROCm */
};

/* Zeroed at first. amd_add() reads it once for all cards. */
struct kfd_topology {
    bool is_read;
    ARRAY(struct kfd_node) nodes;
};

/* Adds a device for `card`, or one for each of its partitions. */
void amd_add(const struct pci_device *pci, struct device *card, struct kfd_topology *topology,
             struct devices *devices);
void kfd_topology_clear(struct kfd_topology *topology);
