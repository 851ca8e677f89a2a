#include "controller/suite/suite.h"

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "controller/attempt/stops.h"
#include "controller/model/exit_codes.h"
#include "controller/results/formats/display.h"
#include "controller/suite/checks.h"
#include "controller/suite/roster.h"
#include "controller/suite/rounds.h"
#include "controller/suite/run/failures.h"
#include "controller/suite/run/listing.h"
#include "controller/suite/run/single.h"
#include "controller/suite/score.h"

#include <jansson.h>
#include <stdlib.h>

enum {
    DEFAULT_TIMEOUT_MS = 10 * 60 * 1000,
    BATCH_MAX = 1000000,
    STEPS_PER_TURN = 500 /* of the loop; each starts or ends about one trial */
};

struct suite {
    struct suite_settings settings;
    struct pool_settings pool;
    struct pool_settings dispatched; /* `pool`, with its own list of what all cells require alike */
    char *cell_require;
    unsigned repeats;
    struct roster roster;
    struct matrix matrix;
    struct request_settings requests;
    struct results *results;
    struct dispatch *dispatch;

    struct trials trials;
    struct order order;
    struct batcher_settings batching;
    struct batcher *batcher;
    struct rounds rounds;
    struct score score;
    struct stops stops;
    struct watch next_turn;
    struct rerunnables failures;
    uint64_t started_ms;
    bool was_ended, is_over; /* by a signal or --time-limit; every test has its result */

    size_t total;    /* results that are due */
    size_t unlisted; /* sources of cases, once for each cell, whose cases are not known */
    char *misuse;    /* why nothing was run, if only the hosts could show it */
};

static int open_results(struct suite *suite, struct error *err)
{
    const struct suite_settings *settings = &suite->settings;
    const char *shard = settings->options.shard;
    auto_free char *sources = strings_join(&settings->sources, " ");
    auto_free char *title =
        xformat("test %s%s%s", sources, shard ? " --shard " : "", shard ? shard : "");
    auto_free char *identity = xformat("%s in %s", title, suite->roster.catalog.cwd);
    struct results_setup setup = settings->results;
    struct results_options for_list = { .json = setup.options->json,
                                        .history = setup.options->history };
    setup.options = settings->options.list ? &for_list : setup.options;
    setup.title = title;
    setup.suite = identity;
    setup.console = CONSOLE_SUITE;
    setup.outside_rates = settings->options.list;
    suite->results = results_open(&setup, err);
    if (!suite->results || results_spare(suite->results, &settings->sources, err) < 0)
        return -1;
    return results_spare(suite->results, &settings->options.expect, err);
}

/* Each request has its own timeout, since a test may ask for none at all. */
static int make_planner(struct suite *suite, struct error *err)
{
    const struct suite_settings *settings = &suite->settings;
    struct plan_settings plan = settings->plan;
    bool is_given = plan.timeout_ms || settings->timeout_is_given;
    plan.timeout_ms = 0;
    plan.in_suite = true;
    suite->requests = (struct request_settings){
        .planner = planner_new(&plan, err),
        .expectations = &suite->roster.expectations,
        .env = &settings->plan.env,
        .gpus = settings->gpus,
        .timeout_ms = is_given ? settings->plan.timeout_ms : DEFAULT_TIMEOUT_MS,
        .timeout_is_given = is_given,
    };
    if (!suite->requests.planner)
        return -1;
    array_each(variable, &planner_environment(suite->requests.planner)->variables)
        suite->requests.has_pins |= (*variable)->layer == RRUN__VARIABLE__LAYER__PIN;
    return 0;
}

static int read_batch_size(const char *text, int64_t *ret, struct error *err)
{
    *ret = text ? BATCH_AUTO : BATCH_AS_USUAL;
    if (text && strcasecmp(text, "auto") != 0 &&
        units_parse_integer(text, 1, BATCH_MAX, ret, err) < 0)
        return error_set(err, 0, "--batch: '%s' is not a whole number from 1 to %d, nor auto", text,
                         BATCH_MAX);
    return 0;
}

static int set_up(struct suite *suite, struct error *err)
{
    const struct suite_settings *settings = &suite->settings;
    const struct suite_options *options = &settings->options;
    struct roster *roster = &suite->roster;
    if ((options->write_expect &&
         check_rules_writable(options->write_expect, &options->expect, err) < 0) ||
        read_batch_size(options->batch, &suite->batching.size, err) < 0 ||
        matrix_vary(&suite->matrix, &settings->vary, &settings->plan, err) < 0 ||
        roster_read(roster, &settings->sources, &options->expect, err) < 0 ||
        make_planner(suite, err) < 0 || open_results(suite, err) < 0 ||
        roster_select(roster, &options->selection, options->shard,
                      options->rerun_failed ? suite->results : NULL, err) < 0 ||
        check_room(0, roster->matched * suite->matrix.variations.count, suite->repeats, err) < 0)
        return -1;
    if (!options->list &&
        check_pins(&suite->requests, &roster->catalog.tests, &suite->matrix,
                   settings->plan.on_pin_conflict == ON_CONFLICT_ERROR, suite->results, err) < 0)
        return -1;
    array_each(warning, &roster->catalog.warnings)
        results_notice(suite->results, "source", "%s", *warning);
    check_framework_variables(&suite->requests, &roster->catalog.tests, &settings->vary,
                              suite->results);
    array_each(test, &roster->catalog.tests) {
        bool has_cases = (*test)->kind == TEST_UNLISTED;
        suite->batching.sources += has_cases && (*test)->selected ? suite->repeats : 0;
        /* Only a binary's name says how those of its cases start. */
        const char *name = has_cases && (*test)->framework->prefix ? NULL : (*test)->name;
        if ((*test)->selected && !options->list)
            results_recall(suite->results, name, has_cases);
    }
    return 0;
}

struct suite *suite_new(const struct suite_settings *settings, struct error *err)
{
    const struct suite_options *options = &settings->options;
    struct suite *suite = xalloc(sizeof *suite);
    suite->settings = *settings;
    if (options->list) {
        suite->settings.each = EACH_NONE;
        suite->settings.vary = (struct strings){ 0 };
        suite->settings.plan.drivers.count = SMALLER(settings->plan.drivers.count, 1);
        suite->settings.plan.images.count = SMALLER(settings->plan.images.count, 1);
    }
    suite->repeats = (unsigned)LARGER(options->repeat, 1);
    suite->roster.catalog =
        (struct catalog){ .cwd = settings->plan.files.cwd,
                          .build_config = options->build_config,
                          .pytest = settings->pytest,
                          .gpus = settings->gpus >= 0 ? &suite->settings.gpus : NULL,
                          .gpu_slots = settings->gpu_slots,
                          .splits_cases = options->cases,
                          .lit = settings->lit,
                          .skips_pin_conflict = settings->plan.on_pin_conflict != ON_CONFLICT_ERROR,
                          .adapt = settings->adapt,
                          .adapt_context = settings->context };
    suite->score = (struct score){ options->fail_fast ? 1 : (size_t)options->max_failures,
                                   options->write_expect };
    order_init(&suite->order);
    if (set_up(suite, err) == 0)
        return suite;
    suite_free(suite);
    return NULL;
}

/* Whether the test needs a runner, which under --list only a source of cases does. */
static bool is_due(const struct suite *suite, const struct test *test)
{
    return test->selected && (!suite->settings.options.list || test->kind == TEST_UNLISTED);
}

bool suite_needs_hosts(const struct suite *suite)
{
    array_each(test, &suite->roster.catalog.tests)
        if (is_due(suite, *test))
            return true;
    return false;
}

static void print_name(const struct suite *suite, const struct test *test)
{
    auto_buffer struct buffer line = { 0 }, name = { 0 };
    text_make_valid(&name, test->name, strlen(test->name));
    const char *json = suite->settings.results.options->json;
    if (json)
        results_event(suite->results, "test", json_pack("{ss}", "test", buffer_text(&name)));
    if (string_is(json, "-"))
        return;
    display_inline(&line, "%s", test->name);
    buffer_add_text(&line, "\n");
    results_print(suite->results, &line);
}

/* A list that lacks cases must say why, so those that stand for them are left to run. */
static void print_all_but_faults(const struct suite *suite, struct tests *tests)
{
    size_t left = 0;
    array_each(test, tests) {
        if ((*test)->is_fault)
            tests->items[left++] = *test;
        else
            print_name(suite, *test);
    }
    tests->count = left;
}

/* Takes `tests` over, which stand in for one source. */
static int add_listed(struct suite *suite, struct tests tests, const struct cell *cell,
                      struct error *err)
{
    if (check_room(suite->total, tests.count, suite->repeats, err) < 0) {
        free(tests.items);
        return -1;
    }
    suite->unlisted--;
    suite->total--;
    if (suite->settings.options.list)
        print_all_but_faults(suite, &tests);
    suite->total += tests.count * suite->repeats;
    rounds_add(&suite->rounds, tests, cell, 1);
    results_set_total(suite->results, suite->total);
    return 0;
}

static int on_listed(void *context, const struct test *source, const struct cell *cell,
                     const struct case_list *list, struct error *err)
{
    struct suite *suite = context;
    struct tests tests = { 0 };
    if (source->framework->prefix) {
        roster_hold_cases(&suite->roster, list, cell);
        return 0;
    }
    if (list)
        roster_add_cases(&suite->roster, list, &tests);
    else
        roster_add_whole(&suite->roster, source, &tests);
    return add_listed(suite, tests, cell, err);
}

static void add_released(struct suite *suite)
{
    struct error err;
    for (struct arrival arrival; roster_release(&suite->roster, &arrival);) {
        if (add_listed(suite, arrival.cases, arrival.cell, &err) == 0 || suite->misuse)
            continue;
        suite->misuse = xstrdup(err.text);
        trials_stop(&suite->trials, "there are too many tests", false);
    }
}

static void submit(struct suite *suite, struct trial *trial)
{
    const struct test *test = trial->submission.test;
    if (test->kind == TEST_UNLISTED)
        listing_submit(trial, suite->batcher, roster_takes_whole(&suite->roster, test),
                       &suite->roster.catalog.arena, on_listed, suite);
    else
        single_submit(trial);
}

/* Gives false if nothing more can be done until a task ends. */
static bool take_step(struct suite *suite)
{
    add_released(suite);
    struct trial *trial = trials_take_due(&suite->trials);
    if (trial || rounds_next(&suite->rounds, &trial)) {
        if (trial)
            submit(suite, trial);
        return true;
    }
    struct step *step = order_next(&suite->order, !trials_are_busy(&suite->trials));
    if (step && trial_prepare(step->owner))
        submit(suite, step->owner);
    return step || trials_resolve(&suite->trials);
}

/* Starts whatever can start now, a slice in each turn of the loop. The dispatcher waits meanwhile,
 * so that it chooses the longest of all tests. It also waits while results pile up unread. */
static void advance(void *context)
{
    struct suite *suite = context;
    if (suite->next_turn.armed)
        return;
    if (suite->score.max_failures &&
        score_is_too_bad(&suite->score, trials_count_waiting_failures(&suite->trials)))
        trials_stop_waiting(&suite->trials);
    bool has_more = true;
    for (int i = 0; has_more && !results_are_behind(suite->results); i++) {
        if (i == STEPS_PER_TURN) {
            watch_after(&suite->next_turn, 0);
            break;
        }
        has_more = take_step(suite);
    }
    dispatch_hold(suite->dispatch, has_more);
}

static void add_tests(void *context)
{
    struct suite *suite = context;
    struct matrix *matrix = &suite->matrix;
    if (matrix->cells.count)
        return;
    matrix_make_cells(matrix, suite->settings.each, &suite->pool, suite->dispatch);
    struct error err;
    if (check_devices(&suite->pool.devices, suite->dispatch, &err) < 0 ||
        check_room(0, suite->roster.matched * matrix->cells.count, suite->repeats, &err) < 0) {
        suite->misuse = xstrdup(err.text);
        return;
    }
    array_each(host, &matrix->silent_hosts)
        results_notice(suite->results, "coverage",
                       "%s has not answered, so --each cannot tell what it has\n"
                       "it gets a cell of its own, whose tests are lost unless it comes back",
                       *host);
    struct tests tests = { 0 };
    array_each(test, &suite->roster.catalog.tests) {
        bool has_cases = (*test)->kind == TEST_UNLISTED;
        suite->unlisted += has_cases * matrix->cells.count;
        if (has_cases && (*test)->selected && (*test)->framework->prefix)
            array_each(cell, &matrix->cells)
                roster_await(&suite->roster, *test, cell);
        if (has_cases || !suite->settings.options.list)
            array_push(&tests, *test);
        if (is_due(suite, *test))
            suite->total += matrix->cells.count * (has_cases ? 1 : suite->repeats);
    }
    results_set_total(suite->results, suite->total);
    rounds_add(&suite->rounds, tests, matrix->cells.items, matrix->cells.count);
    advance(suite);
}

static void on_stop(void *context, const char *reason)
{
    struct suite *suite = context;
    if (suite->is_over)
        return;
    suite->was_ended = true;
    trials_stop(&suite->trials, reason, false);
    /* If the hosts have not answered yet, the tests are still due their results. */
    add_tests(suite);
}

static void on_result(void *context, const struct trial *trial, const struct result *result,
                      const struct site *site)
{
    struct suite *suite = context;
    /* A failure that its own framework expects needs no rule. */
    score_add(&suite->score, result, trial->cell, trial_expected_itself(trial) ? NULL : site);
    if (score_is_too_bad(&suite->score, 0) && !suite->trials.stopped) {
        auto_free char *reason =
            xformat("the run was stopped after %s",
                    units_show_count(suite->score.max_failures, "failure").text);
        trials_stop(&suite->trials, reason, true);
    }
    if (trial->submission.test->kind == TEST_UNLISTED)
        roster_stop_awaiting(&suite->roster, trial->submission.test, trial->cell);
    if (trial->step)
        order_finish(&suite->order, trial->step, result->status);
}

static bool stops_at_next_failure(void *context)
{
    return score_is_too_bad(&((const struct suite *)context)->score, 1);
}

static void on_host_notice(void *context, const char *text)
{
    const struct suite *suite = context;
    if (!suite->is_over)
        results_notice(suite->results, "host", "%s", text);
}

/* The dispatcher knows no cells, so what depends on one goes into each test's placement. */
static void divide_requirements(struct suite *suite)
{
    auto_strings struct strings by_cell = { 0 };
    suite->dispatched = suite->pool;
    suite->dispatched.require = (struct strings){ 0 };
    array_each(expression, &suite->pool.require) {
        if (matrix_decides(&suite->matrix, *expression))
            strings_format(&by_cell, "(%s)", *expression);
        else
            strings_add(&suite->dispatched.require, *expression);
    }
    if (by_cell.count)
        suite->requests.cell_require = suite->cell_require = strings_join(&by_cell, " && ");
}

static void run_tests(struct suite *suite, struct addresses *addresses)
{
    const struct suite_options *options = &suite->settings.options;
    bool waits_for_hosts = suite->settings.each != EACH_NONE || suite->pool.devices.count;
    divide_requirements(suite);
    suite->dispatch =
        dispatch_new(addresses, &suite->dispatched, suite->requests.planner,
                     &(struct dispatch_settings){ .on_answered = waits_for_hosts ? add_tests : NULL,
                                                  .on_notice = on_host_notice,
                                                  .context = suite });
    trials_init(&suite->trials,
                (struct attempts){ suite->dispatch, suite->results,
                                   suite->settings.plan.on_pin_conflict != ON_CONFLICT_ERROR },
                &(struct trial_settings){
                    .requests = &suite->requests,
                    .pool = &suite->pool,
                    .retries = (unsigned)options->retries,
                    .fail_on_flaky = options->fail_on_flaky,
                    .failures = suite->settings.explain ? &suite->failures : NULL,
                    .may_move = !waits_for_hosts,
                    .on_result = on_result,
                    .stops_at_next_failure = stops_at_next_failure,
                    .on_progress = advance,
                    .context = suite,
                });
    suite->batching.only_lists = options->list;
    suite->batcher = batcher_new(&suite->trials, suite->batching);
    rounds_init(&suite->rounds, &suite->trials, &suite->order, suite->repeats, suite->batcher);
    suite->stops = (struct stops){ on_stop, suite, options->time_limit_ms };
    stops_start(&suite->stops);
    suite->started_ms = clock_ms();
    watch_init_timer(&suite->next_turn, advance, suite);
    results_on_caught_up(suite->results, advance, suite);
    if (!waits_for_hosts)
        add_tests(suite);
    dispatch_run(suite->dispatch);
    suite->is_over = true;
}

static void explain_failures(struct suite *suite)
{
    uint64_t limit_ms = suite->settings.options.time_limit_ms,
             spent_ms = clock_ms() - suite->started_ms;
    if (!suite->failures.list.count || suite->was_ended || (limit_ms && spent_ms >= limit_ms))
        return;
    suite->settings.explain(&(struct suite_aftermath){ suite->requests.planner, suite->results,
                                                       &suite->dispatched, &suite->settings.plan,
                                                       &suite->failures,
                                                       limit_ms ? limit_ms - spent_ms : 0 },
                            suite->settings.context);
}

static int explain_no_test(const struct suite *suite, struct error *err)
{
    if (suite->settings.options.rerun_failed && !suite->roster.last_failures.count) {
        results_say(suite->results, "nothing failed or was left in the last run");
        return 0;
    }
    if (suite->roster.catalog.tests.count)
        error_format(err, 0,
                     "no test was found: none of those in the sources is selected\n"
                     "--list without filters shows their names");
    else
        error_format(err, 0, "no test was found");
    return SUITE_MISUSED;
}

static int sum_up(struct suite *suite, struct error *err)
{
    if (suite->dispatch)
        trials_report(&suite->trials);
    if (*suite->trials.attempts.compiled_by && !suite->settings.plan.quiet)
        results_say(suite->results,
                    "%s compiled kernels from scratch; --jit-cache keeps them for the next run",
                    suite->trials.attempts.compiled_by);
    /* A rule for a case cannot be called unused while some source's cases are not known. */
    if (!suite->unlisted)
        roster_report_unused_rules(&suite->roster, suite->results);
    bool written = score_write_rules(&suite->score, suite->trials.stopped, suite->results);
    bool ran_nothing = suite->total && suite->score.skipped >= suite->total;
    bool must_run = suite->settings.options.fail_if_nothing_ran;
    bool was_ruled_out =
        ran_nothing && trials_have_holes(&suite->trials) && suite->pool.require.count;
    struct error slip;
    /* An expression that names a value which some cell has was not mistyped. */
    bool is_slip = was_ruled_out && check_required_values(&suite->dispatched.require,
                                                          &suite->settings.vary, &slip) < 0;
    if (was_ruled_out && !is_slip && !must_run)
        results_notice(suite->results, "coverage",
                       "no test ran, and yet the exit code is 0\n"
                       "compare --require with the features that 'rrun hosts' shows; "
                       "--fail-if-nothing-ran makes such a run fail");
    explain_failures(suite);
    int code = results_close(suite->results);
    suite->results = NULL;
    if (!written)
        return EXIT_OWN_FAILURE;
    if (code || !(is_slip || (ran_nothing && must_run)))
        return code;
    error_format(err, 0, "every test was skipped, and %s",
                 is_slip ? slip.text : "--fail-if-nothing-ran is given");
    return SUITE_MISUSED;
}

int suite_run(struct suite *suite, struct addresses *addresses, const struct pool_settings *pool,
              struct error *err)
{
    bool lists = suite->settings.options.list;
    suite->pool = *pool;
    array_each(test, &suite->roster.catalog.tests)
        if ((*test)->selected && !is_due(suite, *test))
            print_name(suite, *test);
    if (suite_needs_hosts(suite))
        run_tests(suite, addresses);
    if (suite->misuse) {
        error_format(err, 0, "%s", suite->misuse);
        return SUITE_MISUSED;
    }
    int list_errno = lists ? results_flush(suite->results) : 0;
    if (list_errno)
        return error_set(err, list_errno, "cannot print the list");
    if (!suite->roster.matched && !suite->total)
        return explain_no_test(suite, err);
    /* With --list, the only results are those of sources that could not be listed. */
    return lists && !suite->total ? 0 : sum_up(suite, err);
}

void suite_free(struct suite *suite)
{
    stops_clear(&suite->stops);
    watch_clear(&suite->next_turn);
    if (suite->results)
        results_cancel(suite->results);
    dispatch_free(suite->dispatch);
    if (suite->requests.planner)
        planner_free(suite->requests.planner);
    rerunnables_clear(&suite->failures);
    batcher_free(suite->batcher);
    trials_clear(&suite->trials);
    order_clear(&suite->order);
    score_clear(&suite->score);
    matrix_clear(&suite->matrix);
    roster_clear(&suite->roster);
    strings_clear(&suite->dispatched.require);
    free(suite->cell_require);
    free(suite->misuse);
    free(suite);
}
