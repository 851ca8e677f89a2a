/* Settles which GPUs a runner offers, from its config and from what is found. A sick driver can
 * make these calls slow, so none is for a running loop. */
#pragma once

#include "agent/devices/device.h"

#include <sys/types.h>

/* The config's devices if it has any, else those found. `uid` is whom tests run as.
 * `state_dir` is as for nvml_facts_new(). */
void devices_load(const struct agent_config *config, uid_t uid, const char *state_dir,
                  struct devices *devices);
/* GPU containers put NVIDIA's libraries in a folder that only their own LD_LIBRARY_PATH names. If
 * that is so here, and the config sets no such variable, this adds one to it. */
void devices_add_library_path(const struct devices *devices, struct agent_config *config);
