/* Asks NVIDIA's management library, through the helper in probe/nvml.c, which lists the topics.
 * One thread at a time may use it, and nvml_ask() is not for a running loop. */
#pragma once

#include "agent/config/config.h"

#define NVIDIA_CONTAINER_LIBRARIES "/usr/local/nvidia/lib64"

/* Starts nothing yet, and keeps nothing of `config`. */
struct nvml *nvml_new(const struct agent_config *config);
/* Takes NULL. */
void nvml_free(struct nvml *nvml);

/* Adds the lines of the answer. Gives false if there is no NVML, or it hangs; it is then left alone
 * for a minute. */
bool nvml_ask(struct nvml *nvml, const char *topic, const char *uuid, struct strings *lines);
/* Ends the helper, since no GPU that it has open can be reset. The next question starts another. */
void nvml_let_go(struct nvml *nvml);
