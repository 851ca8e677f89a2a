/* All that is read and checked before a test runs. Every error here is the user's misuse. */
#include "base/path.h"
#include "controller/cli/settings.h"
#include "controller/suite/run/request.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    DEFAULT_TIMEOUT_MS = 10 * 60 * 1000,
    CONFLICTS_SHOWN = 20
};

static int read_sources(struct suite *suite, struct error *err)
{
    const struct call *call = suite->call;
    if (!call->operands.count)
        return error_set(err, 0,
                         "no tests were named\n"
                         "give executables, folders, lists (*.txt) or manifests (*.jsonl)");
    suite->catalog.cwd = call->cwd;
    suite->catalog.build_config = suite->options->build_config;
    suite->catalog.gpus = call->options.gpus >= 0 ? &call->options.gpus : NULL;
    array_each(source, &call->operands)
        if (catalog_read(&suite->catalog, *source, err) < 0)
            return -1;
    array_each(path, &suite->options->expect)
        if (expectations_read(&suite->expectations, *path, err) < 0)
            return -1;
    array_each(test, &suite->catalog.tests)
        expectations_mark(&suite->expectations, *test);
    return 0;
}

static int open_results(struct suite *suite, struct error *err)
{
    const struct call *call = suite->call;
    const char *shard = suite->options->shard;
    auto_free char *sources = strings_join(&call->operands, " ");
    auto_free char *title =
        xformat("test %s%s%s", sources, shard ? " --shard " : "", shard ? shard : "");
    auto_free char *identity = xformat("%s in %s", title, call->cwd);
    struct results_options for_list = { .json = call->options.results.json,
                                        .history = call->options.results.history };
    struct results_setup setup = {
        .options = suite->options->list ? &for_list : &call->options.results,
        .folder = call->state_dir,
        .title = title,
        .suite = identity,
        .console = CONSOLE_SUITE,
        .quiet = call->options.quiet,
        .verbose = call->options.verbose,
        .secrets = &call->options.secrets,
        .outside_rates = suite->options->list,
    };
    suite->results = results_open(&setup, err);
    if (!suite->results || results_spare(suite->results, &call->operands, err) < 0)
        return -1;
    return results_spare(suite->results, &suite->options->expect, err);
}

static int select_tests(struct suite *suite, struct error *err)
{
    const struct suite_options *options = suite->options;
    suite->selection = options->selection;
    if (options->shard && selection_set_shard(&suite->selection, options->shard, err) < 0)
        return -1;
    if (options->rerun_failed) {
        if (results_last_failures(suite->results, &suite->last_failures, err) < 0)
            return error_context(err, "--rerun-failed");
        suite->selection.only = &suite->last_failures;
    }
    suite->matched = selection_apply(&suite->selection, &suite->catalog);
    return suite_check_room(suite, suite->matched * suite->matrix.variations.count, err);
}

/* Names every conflict, so that they need not be found one run at a time. */
static int check_pins(struct suite *suite, struct error *err)
{
    bool is_error = suite->call->options.on_pin_conflict == ON_CONFLICT_ERROR;
    size_t conflicts = 0;
    array_each(variable, &planner_environment(suite->planner)->variables)
        suite->has_pins |= (*variable)->layer == RRUN__VARIABLE__LAYER__PIN;
    array_each(test, &suite->catalog.tests) {
        if (!suite->has_pins || !(*test)->selected || !(*test)->argv || (*test)->traits->disabled)
            continue;
        array_each(vary, &suite->matrix.variations) {
            auto_arena struct arena arena = { 0 };
            struct plan_request request;
            test_describe(suite, *test, vary, &request, &arena);
            if (plan_check_pins(suite->planner, &request, err) == 0)
                continue;
            if (conflicts++ < CONFLICTS_SHOWN || is_error)
                results_say(suite->results, "%s: %.*s", (*test)->name,
                            (int)strcspn(err->text, "\n"), err->text);
            break;
        }
    }
    if (conflicts && is_error)
        return error_set(err, 0,
                         "nothing was run, as %zu of the tests conflict%s with a pin\n"
                         "choose what happens with --on-pin-conflict skip, pin or test",
                         conflicts, conflicts == 1 ? "s" : "");
    return 0;
}

/* These would be unset without a word, though whoever set one counts on it. */
static void warn_of_gtest_variables(struct suite *suite)
{
    static const char *const stand_ins[][2] = { { "GTEST_FAIL_FAST", "--fail-fast" },
                                                { "GTEST_OUTPUT", "--junit or --json" },
                                                { "GTEST_REPEAT", "--repeat" },
                                                { "GTEST_TOTAL_SHARDS", "--shard" } };
    bool has_binary = false;
    array_each(test, &suite->catalog.tests)
        has_binary |= (*test)->kind == TEST_GTEST_BINARY;
    for (size_t i = 0; has_binary && i < COUNT_OF(stand_ins); i++)
        if (suite_variable(suite, &suite->call->options.vary, stand_ins[i][0]))
            strings_format(&suite->catalog.warnings,
                           "GoogleTest binaries do not get %s; use %s instead", stand_ins[i][0],
                           stand_ins[i][1]);
}

static int check_writable(const struct suite_options *options, struct error *err)
{
    const char *path = options->write_expect;
    auto_free char *real = realpath(path, NULL);
    array_each(read, &options->expect) {
        auto_free char *other = realpath(*read, NULL);
        if (string_is(real, other))
            return error_set(err, 0,
                             "--write-expect would replace %s, and lose its comments and its other "
                             "rules\nwrite to another file, and merge the two",
                             *read);
    }
    auto_free char *folder = strchr(path, '/') ? path_parent(path) : xstrdup(".");
    if (access(folder, W_OK) < 0)
        return error_set(err, errno, "--write-expect: cannot write %s", path);
    return 0;
}

/* The planner would read a limit of 0 as --timeout, but a test may ask for none at all. */
static void take_timeout(struct suite *suite, struct call *call)
{
    suite->timeout_is_given = call->options.timeout_ms || strings_contain(&call->given, "timeout");
    suite->timeout_ms = suite->timeout_is_given ? call->options.timeout_ms : DEFAULT_TIMEOUT_MS;
    call->options.timeout_ms = 0;
}

int suite_set_up(struct suite *suite, struct call *call, const struct suite_options *options,
                 struct error *err)
{
    *suite = (struct suite){ .call = call, .options = options };
    order_init(&suite->order);
    take_timeout(suite, call);
    if (options->list) {
        call->options.each = EACH_NONE;
        strings_clear(&call->options.vary);
    }
    if ((options->write_expect && check_writable(options, err) < 0) ||
        matrix_vary(&suite->matrix, &call->options.vary, err) < 0 || read_sources(suite, err) < 0 ||
        !(suite->planner = call_new_planner(call, true, err)) || open_results(suite, err) < 0)
        return -1;
    if (select_tests(suite, err) < 0 || (!options->list && check_pins(suite, err) < 0))
        return -1;
    warn_of_gtest_variables(suite);
    array_each(warning, &suite->catalog.warnings)
        results_notice(suite->results, "source", "%s", *warning);
    return 0;
}
