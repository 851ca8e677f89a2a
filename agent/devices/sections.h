/* The devices that the config's [device] sections describe. */
#pragma once

#include "agent/devices/device.h"

/* A section need not repeat what was `found` about its GPU, and stands for all parts of one. */
void devices_add_sections(const struct agent_config *config, const struct devices *found,
                          struct devices *devices);
