/* Which devices Slurm means by its numbers. */
#pragma once

#include "agent/devices/device.h"

/* Drops all but those that a scheduler granted, as config->granted lists them. */
int devices_keep_granted(struct devices *devices, const struct agent_config *config,
                         struct error *err);
