/* Reads a file of /proc/PID/fdinfo, as Linux's drm-usage-stats.rst defines it. */
#pragma once

#include "agent/devices/device.h"

struct drm_client {
    uint64_t id;    /* the same for all copies of one descriptor */
    uint64_t bytes; /* in the device's own memory, or in the system's if it has none */
    bool has_sizes; /* an older kernel gives none */
    uint64_t tile_bytes[TILES_MAX]; /* the part of `bytes` that is on each of a card's tiles */
};

/* Gives false unless the descriptor is a client of the GPU at that PCI address. */
bool fdinfo_parse(const char *text, const char *pci, struct drm_client *ret);
