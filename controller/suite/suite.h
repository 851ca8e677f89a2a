/* One run of `rrun test`. It wires the parts together, and none of them knows of it:
 *
 *     roster -> rounds -> trial -> single, batch or listing -> attempt -> trial -> results
 *                 '-> order -^  ^----- retries and witnesses, by blame -----'
 */
#pragma once

#include "controller/attempt/matrix.h"
#include "controller/attempt/rerunnable.h"
#include "controller/results/results.h"
#include "controller/suite/selection.h"

/* The options that only a suite has. */
struct suite_options {
    struct selection selection;
    char *shard, *batch, *build_config, *write_expect;
    struct strings expect;
    int64_t retries, repeat, max_failures;
    uint64_t time_limit_ms;
    bool cases, list, rerun_failed, fail_fast, fail_on_flaky, fail_if_nothing_ran;
};

/* A run whose tests all have their results, and whose reports are still to be written. */
struct suite_aftermath {
    struct planner *planner;
    struct results *results;
    const struct pool_settings *pool;
    const struct plan_settings *plan;
    const struct rerunnables *failures;
    uint64_t time_left_ms; /* of --time-limit; 0 if there is none */
};

/* Borrows its strings and lists. */
struct suite_settings {
    struct suite_options options;
    struct strings sources, vary;
    const char *lit, *pytest; /* may be NULL */
    enum each each;
    int64_t gpus;          /* -1 if not given */
    int64_t gpu_slots;     /* 0 if not given */
    bool timeout_is_given; /* so that a `plan.timeout_ms` of 0 is no limit, and not the default */
    struct plan_settings plan;
    struct results_setup results; /* the suite adds its title */
    /* As in struct catalog. */
    void (*adapt)(struct catalog *catalog, struct test *test, const void *context);
    /* For --why, or NULL. It is not called if nothing failed, or if the run was ended from outside.
     */
    void (*explain)(const struct suite_aftermath *aftermath, const void *context);
    const void *context; /* of those two */
};

enum {
    SUITE_MISUSED = -2
};

/* Reads and checks all that it can without a host. An error is the user's misuse. */
struct suite *suite_new(const struct suite_settings *settings, struct error *err);
bool suite_needs_hosts(const struct suite *suite);
/* Runs every test to its result, or lists them. Takes the addresses; both they and `pool` may be
 * empty unless it needs hosts. Gives the exit code, or -1 or SUITE_MISUSED with `err` set. */
int suite_run(struct suite *suite, struct addresses *addresses, const struct pool_settings *pool,
              struct error *err);
void suite_free(struct suite *suite);
