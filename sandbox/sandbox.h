/* One process tree under isolation. This is the only header that other folders use.
 *
 *     agent -> spawner -> init -> test
 *
 * A spawner is a small process, one for each level, that holds no key and no cache descriptor. It
 * clones an init for each test. The init builds the test's view, starts it and reports back. */
#pragma once

#include "base/error.h"
#include "base/strings.h"
#include "sandbox/crash/report.h"

#include <limits.h>
#include <sys/stat.h>
#include <sys/types.h>

#define SANDBOX_SPAWNER_COMMAND "spawner"
#define SANDBOX_HOME "/rrun/home"
#define SANDBOX_RUNNER "/rrun/runner" /* holds the runner's system folders, in an image */

enum {
    SANDBOX_WATCHED_MAX = 64,
    SANDBOX_QUESTIONS_MAX = 64
};

/* The numbers are the protocol's. */
enum sandbox_level {
    SANDBOX_FULL,
    SANDBOX_NO_NAMESPACES,
    SANDBOX_OFF,
    SANDBOX_LANDLOCK,
    SANDBOX_LEVELS
};

struct sandbox_config {
    char *work_dir;              /* holds trees/NAME for each tree, and scratch/ */
    char *upper_dir;             /* takes the place of scratch/ for the full sandbox, or is NULL */
    struct strings system_paths; /* the runner's folders that tests see, read-only */
    struct strings hidden_paths; /* masked wherever they lie */
    struct strings device_nodes; /* every node that a test may be given */
    uid_t uid;                   /* whom tests run as; see sandbox_choose_user() */
    gid_t gid;
    char user_name[256];
    int landlock_abi;     /* the kernel's version, or a negative errno; the factory sets it */
    bool no_fuse;         /* do not offer files on demand */
    bool scratch_on_disk; /* keep what tests write in the work folder, not in memory */
};

struct sandbox_limits {
    uint64_t timeout_ms, memory_bytes, scratch_bytes, processes, stack_bytes,
        open_files; /* 0: none */
};

struct sandbox_spec {
    enum sandbox_level level;
    bool net;
    bool has_image;   /* the tree brings the system folders, and has no grafts */
    bool no_evidence; /* nothing watches the test, and its result's `crash` stays empty */
    struct {
        uint16_t rows, columns;
    } terminal; /* with any rows, the test gets a controlling terminal */
    mode_t umask;
    struct sandbox_limits limits;
    uint64_t core_max_bytes; /* of memory in a failed test's core file; 0 writes none */
    const char *tree;        /* its name in trees/ */
    const char *base;        /* another there that lies beneath it, or NULL; not with a copy */
    const char *fetched;     /* a folder in the FUSE mount that lies beneath the tree, or NULL */
    /* Another folder in trees/, or NULL. It is the lowest layer. With a copy of the tree, the
     * home starts as a copy of it. */
    const char *home;
    const char *program, *cwd;
    struct strings arguments, environment;
    struct strings grafts; /* paths of the tree that lie inside the runner's system folders */
    /* Pairs: a path below a graft, and the runner's file or folder that shows there, read-only,
     * unless the tree has one. */
    struct strings beneath;
    struct strings files; /* pairs: the path of one more file, and its text */
    /* Pairs: a path, and the folder of `files` that shows there instead. With "" it is a file,
     * which cannot be opened. */
    struct strings covers;
    struct strings watched;       /* files of the tree, of which the result names those opened */
    struct strings nodes;         /* the devices that it holds */
    struct strings allowed_calls; /* a denied call whose name starts with one is let through */
    /* At the weaker levels, which have no mounts: a folder from sandbox_scratch_new(). Without
     * `follows_paths` the tree is copied to its root/, and `program` and `cwd` already point there.
     */
    const char *scratch;
    /* The init sees each call that takes a path. `fetched` is then a folder in trees/, which the
     * agent fills as it is asked on `questions_fd`. That descriptor stays the caller's. */
    bool follows_paths;
    int questions_fd;
    struct strings roots; /* where the runner's files never show, even without Landlock */
};

enum sandbox_want {
    SANDBOX_WANT_NAME,
    SANDBOX_WANT_CHILDREN,
    SANDBOX_WANT_DIGEST, /* of a file that is about to be overwritten */
    SANDBOX_WANT_CONTENT,
    SANDBOX_WANTS
};

/* A datagram that ends with the path. At most SANDBOX_QUESTIONS_MAX are open. */
struct sandbox_question {
    uint32_t id;
    enum sandbox_want want;
    char path[PATH_MAX];
};

/* With no error, whatever the caller has at the path is now in the folder. */
struct sandbox_answer {
    uint32_t id;
    int error;
};

/* Where paths are followed without mounts, the written folder has a stub for a file that is as it
 * was, and a folder that only rrun has made has a stub's time. Beside it lies a file with each path
 * that the test may have deleted, each with its NUL. */
#define SANDBOX_STUB_MODE (S_IFREG | S_ISVTX)
#define SANDBOX_STUB_TIME_S 946684801
#define SANDBOX_REMOVED "removed"

static inline bool sandbox_is_stub(const struct stat *info)
{
    return info->st_mode == SANDBOX_STUB_MODE && info->st_mtime == SANDBOX_STUB_TIME_S;
}

enum sandbox_outcome {
    SANDBOX_ENDED,
    SANDBOX_TIMED_OUT,
    SANDBOX_OUT_OF_MEMORY,
    SANDBOX_EXEC_FAILED, /* `error.code` says why */
    SANDBOX_UNSERVED,    /* its paths could not all be followed; `error` says why */
    SANDBOX_BROKE,       /* our fault, not the test's; `error` says what */
};

struct sandbox_result {
    enum sandbox_outcome outcome;
    int wait_status;
    uint64_t duration_us;
    const char *memory_limit_by;
    char *killed_for; /* a sentence, if it was killed at its limit of scratch space or processes */
    bool survived_kill;      /* a process is stuck in the kernel, and on_gone waits for it */
    bool skipped_breakpoint; /* see crash/breakpoint.h */
    struct crash_report crash;
    pid_t core_pid; /* unless 0, `core_fd` is that process's core file, and stays the sandbox's */
    int core_fd;
    struct strings notes;
    struct strings denied_calls;
    struct strings refusals; /* a sentence for each other thing that was denied */
    uint64_t opened;         /* a bit for each of the spec's `watched` that was, or may have been */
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
struct sandbox_factory *sandbox_factory_new(struct sandbox_config *config);
/* Waits until all scratch space is removed, so it is not for a running loop. */
void sandbox_factory_free(struct sandbox_factory *factory);
/* Makes sure that the level's spawner runs. If isolation cannot be had, says why and what to do. */
int sandbox_prepare(struct sandbox_factory *factory, enum sandbox_level level, struct error *err);
/* Gives the /dev/fuse descriptor of the mount that holds each `fetched` folder, once for each
 * spawner, so ask again before every start. Otherwise -1, and `why` has the code EALREADY if the
 * descriptor was taken before, or says why this runner has no FUSE. */
int sandbox_take_fuse_fd(struct sandbox_factory *factory, struct error *why);
/* Why this runner has no FUSE and what to do, or NULL if it has. */
const char *sandbox_fuse_fault(struct sandbox_factory *factory);
/* What this kernel's Landlock cannot enforce, as a list that ends with NULL. */
const char *const *sandbox_landlock_gaps(const struct sandbox_config *config);
/* Why no test's paths can be followed on this runner and what to do, or NULL. */
const char *sandbox_paths_fault(void);
/* Whether a test at this level runs in a copy of its tree, with no files on demand. */
static inline bool sandbox_copies_tree(enum sandbox_level level)
{
    return level == SANDBOX_OFF || (level != SANDBOX_FULL && sandbox_paths_fault());
}
/* Whether scratch space at this level is on disk, and not in memory. */
bool sandbox_uses_disk(const struct sandbox_factory *factory, enum sandbox_level level);
/* Whether memory limits are the kernel's, and not kept by sampling. */
bool sandbox_has_cgroups(struct sandbox_factory *factory);
/* A path for sandbox_spec.scratch. The sandbox makes the folder and removes it. */
char *sandbox_scratch_new(struct sandbox_factory *factory);

/* Builds it in the background; none of the test's code runs before sandbox_start(). `stdio` stays
 * the caller's. With a terminal, each entry of -1 becomes that terminal. */
struct sandbox *sandbox_new(struct sandbox_factory *factory, const struct sandbox_spec *spec,
                            const int stdio[3], const struct sandbox_handlers *handlers,
                            void *context, struct error *err);
void sandbox_start(struct sandbox *sandbox);
void sandbox_signal(struct sandbox *sandbox, int signal_number, bool to_group);
void sandbox_kill(struct sandbox *sandbox);
/* Sets a new timeout that counts from now. Gives false if the test is not running, or too late. */
bool sandbox_restart_clock(struct sandbox *sandbox, uint64_t timeout_ms);
/* While it is paused, time does not count against the timeout. */
void sandbox_pause_clock(struct sandbox *sandbox, bool paused);
/* From on_started on, gives the terminal's master side once. It does not block, and it is the
 * caller's to resize and close. A read gives EIO when no process has the terminal open. */
int sandbox_take_terminal_fd(struct sandbox *sandbox);
/* The folder of what the test wrote, which stays the sandbox's, or -1 if the test never started. It
 * is the overlay's upper folder, what stands in for that without mounts, or the whole copy. */
int sandbox_written_fd(const struct sandbox *sandbox);
/* From on_started on: the process from which all of the test's descend, or -1 once it is gone. */
pid_t sandbox_init_pid(const struct sandbox *sandbox);
void sandbox_free(struct sandbox *sandbox);

/* The program must call this when its first argument is SANDBOX_SPAWNER_COMMAND. */
_Noreturn void sandbox_spawner_main(void);
