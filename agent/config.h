/* The agent's settings, from its config file and its command line. */
#pragma once

#include "base/settings.h"
#include "proto/environment.h"

#define AGENT_CONFIG_PATH "/etc/rrun/agent.conf"

enum {
    FOR_SERVE = 1,
    FOR_STDIO = 2
};

struct device_config {
    char *id, *model, *driver;
    struct strings nodes, features;
    int64_t shares;
};

struct agent_config {
    char *path, *listen, *identity, *state, *discover;
    int64_t slots, shares, processes;
    uint64_t cache_bytes, memory_bytes, scratch_bytes;
    struct strings features, allow, system, hide;
    ARRAY(struct device_config) devices;
    struct environment environment; /* [env] and [pins] */
    struct arena arena;
};

extern const struct setting agent_settings[];

/* The command line wins over the file. */
int agent_config_load(struct agent_config *config, char **words, struct command_line *line,
                      struct error *err);
void agent_config_clear(struct agent_config *config);
