/* What NVML says about each GPU. Starting NVML can take seconds, which an agent that starts for
 * each login cannot afford, so the answers are kept in a file. recheck.h renews them. */
#pragma once

#include "agent/devices/device.h"

/* Reads nothing yet, and keeps nothing of `config`. With a NULL `state_dir` no answer is kept. */
struct nvml_facts *nvml_facts_new(const struct agent_config *config, const char *state_dir,
                                  bool asks_anew);
/* How long ago NVML gave the kept answers, or 0 if there are none. */
uint64_t nvml_facts_age_ms(const char *state_dir);
/* Adds the lines of the topic "describe" in probe/nvml.c, if NVML answers. A kept answer counts
 * only if `stamp`, which has no tab or line break, is as it was. Not for a running loop. */
void nvml_facts_get(struct nvml_facts *facts, const struct device *card, const char *stamp,
                    struct strings *lines);
/* Has the next agent ask again. */
void nvml_facts_forget(struct nvml_facts *facts, const struct device *card);
/* Saves the answers, and ends NVML. */
void nvml_facts_free(struct nvml_facts *facts);
