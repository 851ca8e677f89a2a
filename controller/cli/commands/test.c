/* rrun test: shards a suite over the hosts. */
#include "base/files.h"
#include "controller/cli/settings.h"
#include "controller/suite/suite.h"

#define AT(field) offsetof(struct suite_options, field)

enum {
    COUNT_MAX = 1000000,
    RULES_SHOWN = 20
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
    { "batch", 0, SETTING_NUMBER, AT(batch), "N", "Run N GoogleTest cases in each process", 0, 1, COUNT_MAX },
    { "repeat", 0, SETTING_NUMBER, AT(repeat), "N", "Run every test N times, with a result for each", 0, 1, COUNT_MAX },
    { "retries", 0, SETTING_NUMBER, AT(retries), "N",
      "Try a failed test up to N more times; if it passes, it is flaky", 0, 0, COUNT_MAX },
    { "fail-on-flaky", 0, SETTING_SWITCH, AT(fail_on_flaky), NULL, "A flaky test fails the run, unless a rule expects it" },
    { "fail-if-nothing-ran", 0, SETTING_SWITCH, AT(fail_if_nothing_ran), NULL, "Exit with 2 if every test was skipped" },
    { "expect", 0, SETTING_LIST, AT(expect), "FILE", "Read xfail, skip and flaky rules; repeats" },
    { "write-expect", 0, SETTING_TEXT, AT(write_expect), "FILE", "Write the rules for this run's failures" },
    { "fail-fast", 0, SETTING_SWITCH, AT(fail_fast), NULL, "Stop at the first failure" },
    { "max-failures", 0, SETTING_NUMBER, AT(max_failures), "N", "Stop after N failures", 0, 1, COUNT_MAX },
    { "time-limit", 0, SETTING_TIME, AT(time_limit_ms), "TIME", "Stop the whole run after this long" },
    { 0 },
};
/* clang-format on */

static void on_host_notice(void *context, const char *text)
{
    results_notice(((struct suite *)context)->results, "host", "%s", text);
}

/* A rule for a case cannot be called unused while some binary's cases are not known. */
static void report_unused_rules(const struct suite *suite)
{
    auto_buffer struct buffer shown = { 0 };
    size_t count = 0;
    array_each(rule, &suite->expectations.all)
        if (!(*rule)->has_matched && count++ < RULES_SHOWN)
            buffer_format(&shown, "\n%s  (%s)", (*rule)->glob, (*rule)->why);
    if (count > RULES_SHOWN)
        buffer_format(&shown, "\nand %zu more", count - RULES_SHOWN);
    if (count && !suite->unlisted)
        results_notice(suite->results, "rule", "%s no test:%s",
                       count == 1 ? "this rule matches" : "these rules match", buffer_text(&shown));
}

static bool write_baseline(struct suite *suite)
{
    const char *path = suite->options->write_expect;
    auto_buffer struct buffer rules = { 0 };
    baseline_write(&suite->baseline, &rules);
    if (suite->lost || suite->stopped)
        results_notice(suite->results, "rule", "%s was not written, as some tests have no verdict",
                       path);
    else if (file_replace(path, buffer_text(&rules), rules.size, 0644) < 0)
        results_notice(suite->results, "rule", "cannot write %s: %s", path, strerror(errno));
    else
        return true;
    return false;
}

static int sum_up(struct suite *suite, struct error *err)
{
    coverage_report(&suite->coverage, suite->results);
    health_report(&suite->health, suite->results);
    report_unused_rules(suite);
    if (suite->pin_conflicts)
        results_notice(suite->results, "pin",
                       "skipped for a pin conflict: %zu\n"
                       "to run them, choose a winner with --on-pin-conflict pin or test",
                       suite->pin_conflicts);
    bool written = !suite->options->write_expect || write_baseline(suite);
    int code = results_close(suite->results);
    suite->results = NULL;
    if (!written)
        return EXIT_OWN_FAILURE;
    if (code || !suite->options->fail_if_nothing_ran || !suite->total ||
        suite->skipped < suite->total)
        return code;
    error_format(err, 0, "every test was skipped, and --fail-if-nothing-ran is given");
    return COMMAND_MISUSED;
}

static bool needs_hosts(const struct suite *suite)
{
    array_each(test, &suite->catalog.tests)
        if ((*test)->selected && (!suite->options->list || (*test)->kind == TEST_GTEST_BINARY))
            return true;
    return false;
}

static int explain_no_test(const struct suite *suite, struct error *err)
{
    if (suite->options->rerun_failed && !suite->last_failures.count) {
        results_say(suite->results, "nothing failed or was left in the last run");
        return 0;
    }
    if (suite->catalog.tests.count)
        error_format(err, 0,
                     "no test was found: none of those in the sources is selected\n"
                     "--list without filters shows their names");
    else
        error_format(err, 0, "no test was found");
    return COMMAND_MISUSED;
}

static int run_suite(struct suite *suite, struct error *err)
{
    const struct call *call = suite->call;
    if (needs_hosts(suite)) {
        struct dispatch_settings dispatching = {
            .on_answered = suite_waits_for_hosts(suite) ? suite_add_tests : NULL,
            .on_notice = on_host_notice,
            .context = suite,
        };
        if (!(suite->dispatch = call_new_dispatch(call, NULL, suite->planner, &dispatching, err)))
            return COMMAND_MISUSED;
    }
    array_each(test, &suite->catalog.tests)
        if (suite->options->list && (*test)->selected && (*test)->kind != TEST_GTEST_BINARY)
            suite_print_name(suite, *test);
    if (suite->dispatch)
        suite_run(suite);
    if (suite->misuse) {
        error_format(err, 0, "%s", suite->misuse);
        return COMMAND_MISUSED;
    }
    if (suite->list_errno)
        return error_set(err, suite->list_errno, "cannot print the list");
    if (!suite->matched && !suite->total)
        return explain_no_test(suite, err);
    /* With --list, the only results are those of binaries that could not be listed. */
    return suite->options->list && !suite->total ? 0 : sum_up(suite, err);
}

static int run(struct call *call, struct error *err)
{
    struct suite suite;
    int code =
        suite_set_up(&suite, call, call->own, err) < 0 ? COMMAND_MISUSED : run_suite(&suite, err);
    suite_clear(&suite);
    return code;
}

const struct command command_test = {
    .name = "test",
    .usage = "[OPTIONS] SOURCE...",
    .summary = "Shard a suite over the hosts",
    .details =
        "A SOURCE is an executable, a folder of them, a CMake build tree, a list of commands\n"
        "(*.txt, or - for standard input) or a manifest (*.jsonl). A GoogleTest binary gives a "
        "test\n"
        "for each case. A test may run for 10 minutes, unless it or --timeout says otherwise.\n"
        "Exits with 0 if all was as expected, 1 if a test was not, 2 for misuse or if no test was\n"
        "found, and 125 if tests were left with no verdict.",
    .topic = TOPIC_RUN,
    .groups = FOR_HOSTS | FOR_JOBS | FOR_MATRIX | FOR_JSON | FOR_REPORTS,
    .settings = settings,
    .settings_size = sizeof(struct suite_options),
    .run = run,
};
