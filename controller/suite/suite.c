#include "controller/suite/suite.h"

#include "base/fd.h"
#include "base/text.h"
#include "base/units.h"
#include "controller/suite/run/execution.h"
#include "controller/suite/run/request.h"

#include <jansson.h>
#include <signal.h>
#include <stdlib.h>

enum {
    /* `timeout` and CI runners signal a process and then its group. */
    REPEATED_SIGNAL_MS = 1000
};

void suite_count_running(struct suite *suite, int change)
{
    suite->running += (size_t)change;
    results_set_running(suite->results, suite->running);
    results_set_activity(suite->results, change || suite->running ? NULL : "waiting for a turn");
}

void suite_stop(struct suite *suite, const char *format, ...)
{
    if (suite->stopped)
        return;
    va_list args;
    va_start(args, format);
    suite->stopped = xvformat(format, args);
    va_end(args);
    results_notice(suite->results, "stopped", "%s", suite->stopped);
    dispatch_cancel_all(suite->dispatch);
}

static void start(struct trial *trial)
{
    if (trial_prepare(trial))
        execution_submit(trial);
}

void suite_advance(struct suite *suite)
{
    for (;;) {
        bool idle = !suite->tasks && !suite->health.held && !suite->hangs.suspects.count;
        struct step *step = order_next(&suite->order, idle);
        if (step)
            start(step->owner);
        else if (suite->tasks || !(health_resolve(&suite->health) || hangs_resolve(&suite->hangs)))
            return;
    }
}

void suite_print_name(struct suite *suite, const struct test *test)
{
    auto_buffer struct buffer line = { 0 }, name = { 0 };
    text_make_valid(&name, test->name, strlen(test->name));
    const char *json = suite->call->options.results.json;
    if (json)
        results_event(suite->results, "test", json_pack("{ss}", "test", buffer_text(&name)));
    if (string_is(json, "-"))
        return;
    text_escape_string(&line, test->name);
    buffer_add_text(&line, "\n");
    if (fd_write_all(results_output_fd(suite->results), line.data, line.size) < 0 && errno != EPIPE)
        suite->list_errno = errno;
}

static unsigned repeat_count(const struct suite *suite)
{
    return (unsigned)LARGER(suite->options->repeat, 1);
}

int suite_check_room(const struct suite *suite, size_t count, struct error *err)
{
    if (suite->total > CATALOG_MAX_TESTS ||
        count > (CATALOG_MAX_TESTS - suite->total) / repeat_count(suite))
        return error_set(
            err, 0,
            "cases, cells and repeats make more than %d tests\nsplit them over several runs",
            CATALOG_MAX_TESTS);
    return 0;
}

static struct trial *add_trial(struct suite *suite, const struct test *test,
                               const struct cell *cell, unsigned repeat)
{
    results_set_total(suite->results, ++suite->total);
    return trial_new(suite, test, cell, repeat_count(suite) > 1 ? repeat : 0);
}

/* A binary that lists no case is a test by itself, as `name` of NULL says. */
static struct test *make_case(struct suite *suite, const struct test *binary, const char *name,
                              size_t place, bool run_disabled)
{
    static const struct test_traits disabled = { .disabled = "its name says DISABLED_" };
    struct test *test = arena_copy(&suite->catalog.arena, binary, sizeof *binary);
    test->kind = name ? TEST_GTEST_CASE : TEST_COMMAND;
    test->position += (uint32_t)place;
    test->gtest_binary = binary->name;
    if (name) {
        test->name = arena_format(&suite->catalog.arena, "%s/%s", binary->name, name);
        test->gtest_case = test->name + strlen(binary->name) + 1;
        test->traits = gtest_is_disabled(name) && !run_disabled ? &disabled : binary->traits;
    }
    return test;
}

static void select_cases(struct suite *suite, const struct test *binary, const struct cell *cell,
                         const struct strings *names, struct tests *out)
{
    const char *also = suite_variable(suite, cell->vary, "GTEST_ALSO_RUN_DISABLED_TESTS");
    for (size_t i = 0; i < LARGER(names->count, 1); i++) {
        struct test *test =
            make_case(suite, binary, strings_list(names)[i], i, also && !string_is(also, "0"));
        expectations_mark(&suite->expectations, test);
        if (!selection_matches(&suite->selection, test))
            continue;
        suite->matched++;
        if (selection_in_shard(&suite->selection, test))
            array_push(out, test);
    }
}

static void start_cases(struct suite *suite, const struct tests *tests, const struct cell *cell,
                        unsigned repeat)
{
    struct trials prepared = { 0 };
    array_each(test, tests) {
        struct trial *trial = add_trial(suite, *test, cell, repeat);
        if ((*test)->kind != TEST_GTEST_CASE)
            start(trial);
        else if (trial_prepare(trial))
            array_push(&prepared, trial);
    }
    batches_submit(&prepared);
    free(prepared.items);
}

int suite_add_cases(struct suite *suite, const struct test *binary, const struct cell *cell,
                    const struct strings *cases, struct error *err)
{
    struct tests tests = { 0 };
    select_cases(suite, binary, cell, cases, &tests);
    if (suite_check_room(suite, tests.count, err) < 0) {
        free(tests.items);
        return -1;
    }
    suite->unlisted--;
    results_set_total(suite->results, --suite->total);
    if (suite->options->list) {
        array_each(test, &tests)
            suite_print_name(suite, *test);
    } else {
        for (unsigned repeat = 1; repeat <= repeat_count(suite); repeat++)
            start_cases(suite, &tests, cell, repeat);
    }
    free(tests.items);
    return 0;
}

static void add_round(struct suite *suite, const struct cell *cell, unsigned repeat)
{
    array_each(item, &suite->catalog.tests) {
        const struct test *test = *item;
        /* A binary is listed once in each cell, since its cases may depend on the device. */
        bool is_listed = test->kind == TEST_GTEST_BINARY && repeat == 1;
        suite->unlisted += is_listed;
        if (test->selected && is_listed)
            start(add_trial(suite, test, cell, 0));
        else if (test->selected && test->kind == TEST_COMMAND && !test->links &&
                 !suite->options->list)
            start(add_trial(suite, test, cell, repeat));
    }
    size_t first = suite->order.steps.count;
    if (!suite->options->list)
        order_add_round(&suite->order, &suite->catalog.tests);
    for (size_t i = first; i < suite->order.steps.count; i++) {
        struct step *step = suite->order.steps.items[i];
        struct trial *trial = step->owner = add_trial(suite, step->test, cell, repeat);
        trial->step = step;
    }
}

/* Every --device must exist, or may do so on a host that has not answered. */
static int check_devices(const struct suite *suite, struct error *err)
{
    auto_strings struct strings known = { 0 };
    const struct strings *wanted = &suite->call->options.devices;
    for (size_t i = 0; wanted->count && i < dispatch_host_count(suite->dispatch); i++) {
        struct host_view host = dispatch_host(suite->dispatch, i);
        if (!host.site_count)
            return 0;
        for (size_t j = 0; j < host.sites->hello->n_devices; j++)
            strings_add(&known, text_of(host.sites->hello->devices[j]->id));
    }
    array_each(id, wanted)
        if (!strings_contain(&known, *id))
            return error_set(err, 0, "no host has the device %s\n'rrun hosts' lists the devices",
                             *id);
    return 0;
}

bool suite_waits_for_hosts(const struct suite *suite)
{
    return suite->call->options.each != EACH_NONE || suite->call->options.devices.count;
}

void suite_add_tests(void *context)
{
    struct suite *suite = context;
    matrix_make_cells(
        &suite->matrix, suite->call->options.each,
        &(struct pool_settings){ suite->call->options.require, suite->call->options.devices },
        suite->dispatch);
    struct error err;
    if (check_devices(suite, &err) < 0 ||
        suite_check_room(suite, suite->matched * suite->matrix.cells.count, &err) < 0) {
        suite->misuse = xstrdup(err.text);
        return;
    }
    array_each(host, &suite->matrix.silent_hosts)
        results_notice(suite->results, "coverage",
                       "%s has not answered, so --each cannot tell what it has\n"
                       "it gets a cell of its own, whose tests are lost unless it comes back",
                       *host);
    for (unsigned repeat = 1; repeat <= repeat_count(suite); repeat++) {
        array_each(cell, &suite->matrix.cells)
            add_round(suite, cell, repeat);
    }
    suite_advance(suite);
}

static void stop_catching_signals(void *context)
{
    struct suite *suite = context;
    watch_clear(&suite->interrupt);
    watch_clear(&suite->terminate);
}

static void stop_by_signal(struct suite *suite, const char *name)
{
    if (!suite->stopped)
        watch_after(&suite->grace, REPEATED_SIGNAL_MS);
    suite_stop(suite, "the run was ended by %s", name);
}

static void on_interrupt(void *context)
{
    stop_by_signal(context, "SIGINT");
}

static void on_terminate(void *context)
{
    stop_by_signal(context, "SIGTERM");
}

static void on_time_limit(void *context)
{
    struct suite *suite = context;
    suite_stop(suite, "the run reached its --time-limit of %s",
               units_show_time(suite->options->time_limit_ms).text);
}

void suite_run(struct suite *suite)
{
    suite->health.suite = suite;
    suite->health.may_move_tests = !suite_waits_for_hosts(suite);
    watch_signal(&suite->interrupt, SIGINT, on_interrupt, suite);
    watch_signal(&suite->terminate, SIGTERM, on_terminate, suite);
    watch_init_timer(&suite->grace, stop_catching_signals, suite);
    watch_init_timer(&suite->time_limit, on_time_limit, suite);
    if (suite->options->time_limit_ms)
        watch_after(&suite->time_limit, suite->options->time_limit_ms);
    if (!suite_waits_for_hosts(suite))
        suite_add_tests(suite);
    dispatch_run(suite->dispatch);
    /* Stopped before the hosts had answered: the tests are still due their verdicts. */
    if (!suite->matrix.cells.count)
        suite_add_tests(suite);
}

void suite_clear(struct suite *suite)
{
    stop_catching_signals(suite);
    watch_clear(&suite->grace);
    watch_clear(&suite->time_limit);
    if (suite->results)
        results_cancel(suite->results);
    if (suite->dispatch)
        dispatch_free(suite->dispatch);
    if (suite->planner)
        planner_free(suite->planner);
    order_clear(&suite->order);
    health_clear(&suite->health);
    hangs_clear(&suite->hangs);
    coverage_clear(&suite->coverage);
    baseline_clear(&suite->baseline);
    matrix_clear(&suite->matrix);
    expectations_clear(&suite->expectations);
    catalog_clear(&suite->catalog);
    strings_clear(&suite->last_failures);
    free(suite->quiet_binaries.items);
    free(suite->stopped);
    free(suite->misuse);
}
