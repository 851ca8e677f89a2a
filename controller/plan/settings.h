/* What a call says about all of its jobs. */
#pragma once

#include "controller/files/find/settings.h"
#include "proto/job.pb-c.h"

enum on_conflict {
    ON_CONFLICT_UNSET = -1,
    ON_CONFLICT_SKIP,
    ON_CONFLICT_ERROR,
    ON_CONFLICT_PIN,
    ON_CONFLICT_TEST
};
/* A config file's [profile NAME]. */
struct profile {
    const char *name;
    const char *const *pins; /* NAME=VALUE, and then NULL */
};

/* Borrows its strings and lists. */
struct plan_settings {
    struct file_settings files;
    struct strings drivers, images;
    struct strings env, secrets, pins, pin_unsets, profiles;
    const struct profile *own_profiles; /* read only by planner_new() */
    size_t own_profile_count;
    bool inherit_env;
    enum on_conflict on_pin_conflict;
    uint64_t timeout_ms, memory_bytes, scratch_bytes, processes; /* 0 leaves it to the runner */
    Rrun__Isolation isolation;
    uint32_t allowed_calls; /* see proto/calls.h */
    int32_t priority;
    bool net, jit_cache, core, no_evidence, in_suite, quiet;
};
