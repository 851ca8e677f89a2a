/* One process tree under isolation. This is the only header that other folders use.
 *
 *     agent -> spawner -> init -> test
 *
 * A spawner is a small process, one for each level, that holds no key and no cache descriptor. It
 * clones an init for each test. The init builds the test's view, starts it and reports back. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

#include <sys/types.h>

#define SANDBOX_SPAWNER_COMMAND "spawner"
#define SANDBOX_HOME "/rrun/home"

enum sandbox_level {
    SANDBOX_FULL,
    SANDBOX_NO_NAMESPACES,
    SANDBOX_OFF,
    SANDBOX_LEVELS
};

struct sandbox_config {
    char *work_dir;              /* holds trees/NAME for each tree, and scratch/ */
    struct strings system_paths; /* the runner's folders that tests see, read-only */
    struct strings hidden_paths; /* masked wherever they lie */
    struct strings device_nodes; /* every node that a test may be given */
    uid_t uid;                   /* whom tests run as; see sandbox_choose_user() */
    gid_t gid;
};

struct sandbox_limits {
    uint64_t timeout_ms, memory_bytes, scratch_bytes, processes, stack_bytes,
        open_files; /* 0: none */
};

struct sandbox_spec {
    enum sandbox_level level;
    bool net;
    mode_t umask;
    struct sandbox_limits limits;
    const char *tree; /* its name in trees/ */
    const char *program, *cwd;
    struct strings arguments, environment;
    struct strings grafts; /* paths of the tree that lie inside the runner's system folders */
    struct strings nodes;  /* the devices that it holds */
    /* At the weaker levels, which have no mounts: a folder from sandbox_scratch_new(). The tree is
     * copied to its root/, and `program` and `cwd` already point there. */
    const char *scratch;
};

enum sandbox_outcome {
    SANDBOX_ENDED,
    SANDBOX_TIMED_OUT,
    SANDBOX_OUT_OF_MEMORY,
    SANDBOX_EXEC_FAILED, /* `error.code` says why */
    SANDBOX_BROKE,       /* our fault, not the test's; `error` says what */
};

struct sandbox_result {
    enum sandbox_outcome outcome;
    int wait_status;
    uint64_t duration_us;
    const char *memory_limit_by;
    struct strings notes;
    struct error error;
};

struct sandbox_handlers {
    void (*on_started)(void *context);
    /* Comes once, even if a process survives SIGKILL. The result lives as long as the sandbox. */
    void (*on_ended)(void *context, const struct sandbox_result *result);
    /* Follows on_ended once every process is gone. Only then may the sandbox be freed. */
    void (*on_gone)(void *context);
};

/* Root's tests run as nobody; anyone else's as themselves. */
int sandbox_choose_user(struct sandbox_config *config, struct error *err);
void sandbox_add_default_system_paths(struct sandbox_config *config);

/* The config must outlive the factory. */
struct sandbox_factory *sandbox_factory_new(const struct sandbox_config *config);
void sandbox_factory_free(struct sandbox_factory *factory);
/* Makes sure that the level's spawner runs. If isolation cannot be had, says why and what to do. */
int sandbox_prepare(struct sandbox_factory *factory, enum sandbox_level level, struct error *err);
/* A path for sandbox_spec.scratch. The sandbox makes the folder and removes it. */
char *sandbox_scratch_new(struct sandbox_factory *factory);

/* `stdio` stays the caller's. */
struct sandbox *sandbox_start(struct sandbox_factory *factory, const struct sandbox_spec *spec,
                              const int stdio[3], const struct sandbox_handlers *handlers,
                              void *context, struct error *err);
void sandbox_signal(struct sandbox *sandbox, int signal_number, bool to_group);
void sandbox_kill(struct sandbox *sandbox);
void sandbox_free(struct sandbox *sandbox);

/* The program must call this when its first argument is SANDBOX_SPAWNER_COMMAND. */
_Noreturn void sandbox_spawner_main(void);
