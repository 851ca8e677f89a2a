/* One program on the caller's own streams and terminal, as if it ran here. */
#pragma once

#include "controller/attempt/attempt.h"
#include "controller/program/ending.h"

struct program {
    /* Its `has_input`, `merge_output` and `terminal` are filled in, also in a ready-made Start. */
    struct plan_request request;
    const struct placement *placement; /* may be NULL */
    bool wants_terminal, no_input;
    bool is_launched; /* it may be one of a suite's many, and has no `placement` */
};

struct program_settings {
    struct planner *planner;
    const struct pool_settings *pool;
    struct ending_settings ending;
    uint64_t link_timeout_ms;
    const char *cache_folder;
    /* If set, it gets the result that a suite would give a test of that name. */
    struct results *results;
    const char *test_name;
    bool stdout_is_taken; /* by a report, so the program's output goes to stderr */
};

/* For people. */
const char *program_name(const struct program *program);
/* Takes the addresses, and closes the results. Gives what ending_report() does. */
int program_run(const struct program *program, const struct program_settings *settings,
                struct addresses *addresses);
/* Passes TERM on, unless `env`, the planner's, sets it. */
void program_pass_terminal_type(struct strings *env);
