/* rrun test: shards a suite over the hosts. */
#include "controller/cli/hosts.h"
#include "controller/cli/launched.h"
#include "controller/cli/settings.h"
#include "controller/cli/why.h"
#include "controller/suite/suite.h"

#define AT(field) offsetof(struct suite_options, field)

enum {
    COUNT_MAX = 1000000
};

/* clang-format off */
static const struct setting settings[] = {
    { "filter", 0, SETTING_LIST, AT(selection.filters), "GLOB", "Only tests whose name matches; repeats" },
    { "exclude", 0, SETTING_LIST, AT(selection.excludes), "GLOB", "No test whose name matches; repeats" },
    { "label", 0, SETTING_LIST, AT(selection.labels), "GLOB", "Only tests with such a label; repeats" },
    { "exclude-label", 0, SETTING_LIST, AT(selection.excluded_labels), "GLOB", "No test with such a label; repeats" },
    { "shard", 0, SETTING_TEXT, AT(shard), "I/N", "Only the Ith of N parts, counted from 1" },
    { "rerun-failed", 0, SETTING_SWITCH, AT(rerun_failed), NULL, "Only what failed or was left in the last run" },
    { "list", 0, SETTING_SWITCH, AT(list), NULL, "Print the tests' names, and run none" },
    { "build-config", 'C', SETTING_TEXT, AT(build_config), "NAME", "The configuration of a CMake tree that has several" },
    { "cases", 0, SETTING_SWITCH, AT(cases), NULL, "Make a test of each case of a Catch2, doctest or Rust binary" },
    { "batch", 0, SETTING_TEXT, AT(batch), "N|auto", "Run N cases in each process, or let rrun choose" },
    { "repeat", 0, SETTING_NUMBER, AT(repeat), "N", "Run every test N times, with a result for each", 0, 1, COUNT_MAX },
    { "retries", 0, SETTING_NUMBER, AT(retries), "N",
      "Try a failed test up to N more times; if it passes, it is flaky", 0, 0, COUNT_MAX },
    { "fail-on-flaky", 0, SETTING_SWITCH, AT(fail_on_flaky), NULL, "A flaky test fails the run, unless a rule expects it" },
    { "fail-if-nothing-ran", 0, SETTING_SWITCH, AT(fail_if_nothing_ran), NULL, "Exit with 2 if every test was skipped" },
    { "expect", 0, SETTING_LIST, AT(expect), "FILE", "Read xfail, skip, flaky and apart rules; repeats" },
    { "write-expect", 0, SETTING_TEXT, AT(write_expect), "FILE", "Write the rules for this run's failures" },
    { "fail-fast", 0, SETTING_SWITCH, AT(fail_fast), NULL, "Stop at the first failure" },
    { "max-failures", 0, SETTING_NUMBER, AT(max_failures), "N", "Stop after N failures", 0, 1, COUNT_MAX },
    { "time-limit", 0, SETTING_TIME, AT(time_limit_ms), "TIME", "Stop the whole run after this long" },
    { 0 },
};
/* clang-format on */

static int run_suite(const struct call *call, struct suite *suite, struct error *err)
{
    struct pool_settings pool = { 0 };
    struct addresses addresses = { 0 };
    if (suite_needs_hosts(suite) &&
        (call_pool_settings(call, &pool, err) < 0 || hosts_of_call(call, &addresses, err) < 0)) {
        addresses_clear(&addresses);
        return COMMAND_MISUSED;
    }
    int code = suite_run(suite, &addresses, &pool, err);
    return code == SUITE_MISUSED ? COMMAND_MISUSED : code < 0 ? COMMAND_FAILED : code;
}

static int run(const struct call *call, struct error *err)
{
    struct suite_settings wanted = {
        .options = *(const struct suite_options *)call->own,
        .sources = call->operands,
        .lit = call->options.lit,
        .pytest = call->options.pytest,
        .vary = call->options.vary,
        .each = call->options.each,
        .gpus = call->options.gpus,
        .gpu_slots = call->options.gpu_slots,
        .timeout_is_given = call_typed(call, "timeout"),
        .results = call_results_setup(call),
        .adapt = launched_unwrap,
        .explain = call->options.why || call_typed(call, "why-limit") ? call_explain_suite : NULL,
        .context = call,
    };
    struct suite *suite =
        call_plan_settings(call, &wanted.plan, err) < 0 ? NULL : suite_new(&wanted, err);
    if (!suite)
        return COMMAND_MISUSED;
    int code = run_suite(call, suite, err);
    suite_free(suite);
    return code;
}

const struct command command_test = {
    .name = "test",
    .usage = "[OPTIONS] SOURCE...",
    .summary = "Shard a suite over the hosts",
    .details =
        "A SOURCE is an executable, a folder of them, a CMake or Meson build folder, a list of\n"
        "commands (*.txt, or - for standard input), a manifest (*.jsonl), lit:ARGUMENTS or\n"
        "pytest:ARGUMENTS. A GoogleTest binary gives a test for each case.\n"
        "A test may run for 10 minutes, unless it or --timeout says otherwise.\n"
        "Exits with 0 if all was as expected, 1 if a test was not, 2 for misuse or if no test was\n"
        "found, and 125 if tests were left with no verdict.",
    .topic = TOPIC_RUN,
    .groups = FOR_HOSTS | FOR_JOBS | FOR_MATRIX | FOR_SOURCES | FOR_WHY | FOR_JSON | FOR_REPORTS,
    .settings = settings,
    .settings_size = sizeof(struct suite_options),
    .run = run,
};
