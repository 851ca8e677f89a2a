/* The variables that keep a program to the tiles and partitions that it holds. */
#pragma once

#include "agent/devices/device.h"
#include "proto/environment.h"

/* Adds NAME=VALUE for each variable that is to be set, or replaced in `environment`. Drivers count
 * the GPUs that they can open, so it matters whether the nodes of all others are hidden. */
void devices_steer(const struct devices *devices, device_set held, bool are_others_hidden,
                   const struct environment *environment, struct strings *out);
