/* One run of `rrun test`.
 *
 *     catalog -> selection -> a trial for each test, cell and repeat -> order -> dispatcher
 *                                  ^-- retries, and reruns that settle blame --'    -> results
 */
#pragma once

#include "controller/cli/call.h"
#include "controller/results/results.h"
#include "controller/suite/coverage.h"
#include "controller/suite/expect/baseline.h"
#include "controller/suite/expect/expectations.h"
#include "controller/suite/hangs.h"
#include "controller/suite/health.h"
#include "controller/suite/order.h"
#include "controller/suite/selection.h"

struct suite_options {
    struct selection selection;
    char *shard, *build_config, *write_expect;
    struct strings expect;
    int64_t retries, repeat, batch, max_failures;
    uint64_t time_limit_ms;
    bool list, rerun_failed, fail_fast, fail_on_flaky, fail_if_nothing_ran;
};

struct suite {
    const struct call *call;
    const struct suite_options *options;
    uint64_t timeout_ms; /* of a test that has none of its own; 0 is no limit */
    bool timeout_is_given;
    struct catalog catalog;
    struct selection selection; /* borrows the options' lists */
    struct strings last_failures;
    struct expectations expectations;
    struct matrix matrix;
    struct planner *planner;
    bool has_pins;
    struct dispatch *dispatch;
    struct results *results;

    struct order order;
    struct health health;
    struct hangs hangs;
    struct coverage coverage;
    struct baseline baseline;
    ARRAY(const char *) quiet_binaries; /* whose printer does not say how a case ended */

    size_t matched;        /* tests that the selection names, in any shard */
    size_t total;          /* results that are due */
    size_t tasks, running; /* with the dispatcher, and those of them that run */
    size_t failures, lost, skipped, pin_conflicts;
    size_t unlisted; /* GoogleTest binaries whose cases are not known */

    char *misuse;   /* why nothing was run, if only the hosts could show it */
    int list_errno; /* why --list could not print */

    char *stopped; /* why the run ends early, or NULL */
    bool stopped_by_failures;
    struct watch interrupt, terminate, time_limit, grace;
};

/* Reads and checks all that it can without a host. The caller clears the suite either way. */
int suite_set_up(struct suite *suite, struct call *call, const struct suite_options *options,
                 struct error *err);
/* Runs every test to its verdict. If the suite waits for its hosts, suite_add_tests() must be the
 * dispatcher's `on_answered`. */
void suite_run(struct suite *suite);
bool suite_waits_for_hosts(const struct suite *suite);
void suite_add_tests(void *context);
void suite_clear(struct suite *suite);

/* The rest is for the parts of a run. */

/* Starts whatever can start now. Every handler that ends a task calls this last. */
void suite_advance(struct suite *suite);
void suite_stop(struct suite *suite, const char *format, ...) PRINTF(2, 3);
void suite_count_running(struct suite *suite, int change);
/* Makes trials of the cases that a binary listed. */
int suite_add_cases(struct suite *suite, const struct test *binary, const struct cell *cell,
                    const struct strings *cases, struct error *err);
/* Fails if the run cannot take so many more tests in each repeat. */
int suite_check_room(const struct suite *suite, size_t count, struct error *err);
/* For --list. */
void suite_print_name(struct suite *suite, const struct test *test);
