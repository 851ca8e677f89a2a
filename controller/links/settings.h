/* What a call says about reaching its hosts. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* How to log in. A [host NAME] section can have its own. */
struct login {
    char *identity, *ssh_key, *known_hosts, *ssh_config; /* absolute paths, or NULL */
    int ssh_client;                                      /* enum ssh_client, or -1 */
};

/* Borrows its strings. */
struct link_settings {
    const char *cwd, *agent_path;
    const char *home; /* --home, or NULL */
    uint64_t connect_timeout_ms, link_timeout_ms;
    uint64_t keep_ms;   /* how long a keeper holds a connection after the call; 0 wants no keeper */
    bool is_launcher;   /* one of many short calls, each of which ends as its program did */
    int64_t slots;      /* of a local agent, or 0 */
    bool has_own_level; /* its [host] section gives its jobs `level`, in place of the call's */
    int level;          /* Rrun__Isolation */
    bool quiet, verbose;
};
