/* The options that several commands share. A command's own are in its file. */
#pragma once

#include "base/settings.h"
#include "controller/attempt/matrix.h"
#include "controller/links/settings.h"
#include "controller/plan/settings.h"
#include "controller/results/results.h"

/* Each option belongs to a group, and a command takes the groups that it names. */
enum {
    FOR_ANY = 1 << 0,    /* --config, --home, -q, -v */
    FOR_HOSTS = 1 << 1,  /* which hosts, and how to reach them */
    FOR_JOBS = 1 << 2,   /* environment, files, limits and placement */
    FOR_MATRIX = 1 << 3, /* -j, --each, --vary, --wait-for-hosts */
    FOR_JSON = 1 << 4,
    FOR_REPORTS = 1 << 5,      /* --junit, --html, --run, and what is kept */
    FOR_HISTORY = 1 << 6,      /* --history alone */
    FOR_PROGRAM = 1 << 7,      /* --fault-log */
    FOR_PAST_RUN = 1 << 8,     /* --run alone */
    FOR_REPORT_FILES = 1 << 9, /* --junit and --html alone */
    FOR_SOURCES = 1 << 10,     /* the tools behind sources such as pytest:, and --why */
    FOR_WHY = 1 << 11,         /* --why-limit */

    IN_CONFIG = 1 << 16,         /* also a key of [defaults], and a variable RRUN_NAME */
    IN_HOST_SECTION = 1 << 17,   /* also a key of [host NAME] */
    IS_PATH = 1 << 18,           /* made absolute: from the working folder, or the config file's */
    NEEDS_TRUST = 1 << 19,       /* a config file in a checkout may set it only with consent */
    STAYS_IN_CHECKOUT = 1 << 20, /* the same, if it leads out of that checkout */
    IS_LAYER = 1 << 21, /* a word, or a path that is kept as typed and needs consent like those */
};

struct options {
    struct login login; /* first, so that the table also serves for a [host NAME] section */
    struct strings hosts;
    char *pool;
    uint64_t keep_ms, connect_timeout_ms, link_timeout_ms;

    struct strings env, secrets, pins, pin_unsets, profiles;
    bool inherit_env;
    int on_pin_conflict;

    struct strings drivers, images, send, roots, hide;
    bool discard;
    uint64_t delta_cache_bytes;

    uint64_t timeout_ms, memory_bytes, scratch_bytes; /* 0 if not given */
    int64_t processes;
    bool net, jit_cache, core, no_evidence;
    struct strings allowed_calls;
    int sandbox; /* a rank, as in proto/levels.h */

    struct strings require, devices;
    int64_t gpus;              /* -1 if not given */
    uint64_t gpu_memory_bytes; /* 0 if not given */
    int64_t gpu_slots, priority;
    bool exclusive;

    int64_t jobs; /* 0 if not given */
    int each;
    struct strings vary, collect;
    uint64_t wait_for_hosts_ms;

    char *lit, *pytest;
    bool why;
    uint64_t why_limit_ms;

    struct results_options results; /* `json` also serves commands that run no tests */
    char *fault_log;
    char *config, *home;
    bool quiet, verbose;
};

extern const struct setting shared_options[];

void options_init(struct options *options);
