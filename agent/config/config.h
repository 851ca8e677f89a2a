/* The agent's settings, from its config file and its command line. */
#pragma once

#include "base/settings.h"
#include "proto/environment.h"

#define AGENT_CONFIG_PATH "/etc/rrun/agent.conf"
#define AGENT_SOCKET_PATH "/run/rrun/agent.sock"

enum {
    FOR_SERVE = 1,
    FOR_STDIO = 2,
    NEEDS_RESTART = 4
};

struct device_config {
    char *id, *model, *driver, *pci, *check, *reset;
    struct strings nodes, features;
    int64_t shares;
    uint64_t memory_bytes;
    bool ignores_memory; /* memory = no */
    bool whole;          /* its tiles are one device */
};

struct agent_config {
    char *path, *listen, *identity, *state, *discover, *socket, *metrics;
    char *check, *reset, *kernel_log, *granted;
    int64_t slots, shares, processes, max_priority;
    uint64_t cache_bytes, memory_bytes, scratch_bytes, records_bytes, jit_cache_bytes;
    uint64_t records_ms, check_interval_ms, check_timeout_ms, ageing_ms, max_reservation_ms;
    bool fuse, scratch_on_disk;
    bool is_daemon; /* it serves others, so jobs may loosen only what `allow` names */
    struct strings features, allow, system, hide, admins;
    ARRAY(struct device_config) devices;
    struct environment environment; /* [env] and [pins] */
    struct arena arena;
    char **words; /* the command line, for a reload */
};

extern const struct setting agent_settings[];

/* The command line wins over the file. */
int agent_config_load(struct agent_config *config, char **words, struct command_line *line,
                      struct error *err);
/* Reads the daemon's file again, with the same command line. */
int agent_config_reload(const struct agent_config *old, struct agent_config *ret,
                        struct error *err);
/* Gives `fresh` the old value of each setting that NEEDS_RESTART, and names those that differed. */
void agent_config_keep_fixed(const struct agent_config *old, struct agent_config *fresh,
                             struct strings *names);
/* Adds the folders of the LD_LIBRARY_PATH that the config gives to tests. */
void agent_config_list_library_folders(const struct agent_config *config, struct strings *folders);
void agent_config_clear(struct agent_config *config);
