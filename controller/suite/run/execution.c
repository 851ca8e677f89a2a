#include "controller/suite/run/execution.h"

#include "base/clock.h"
#include "controller/suite/run/request.h"

#include <stdlib.h>
#include <sys/wait.h>

enum {
    LISTING_MAX_BYTES = 256 * 1024 * 1024
};

/* Longer than any test, so that these go first: others wait for what they find. */
#define URGENT_MS UINT32_MAX

struct execution {
    struct logbook *attempt;
    struct occupant occupant;
    struct scanner scanner;
    struct buffer listing;
    bool listing_too_long;
    uint64_t started_ms;
};

bool outcome_is_timeout(const struct outcome *outcome)
{
    return outcome->kind == OUTCOME_RAN && outcome->exit->outcome == RRUN__EXIT__OUTCOME__TIMEOUT;
}

static bool is_quiet(const struct trial *trial)
{
    array_each(binary, &trial->suite->quiet_binaries)
        if (*binary == trial->test->gtest_binary)
            return true;
    return false;
}

static void describe(void *context, struct plan_request *ret, struct arena *arena)
{
    struct trial *trial = context;
    const struct test *test = trial->test;
    test_describe(trial->suite, test, trial->cell->vary, ret, arena);
    ret->earlier = trial->step ? trial->step->earlier : NULL;
    if (test->kind == TEST_COMMAND)
        return;
    const char **words = arena_new(arena, const char *, 4);
    words[0] = test->argv[0];
    words[1] = "--gtest_list_tests";
    words[2] = GTEST_XML_FLAG;
    if (test->kind == TEST_GTEST_CASE) {
        auto_buffer struct buffer filter = { 0 };
        gtest_add_to_filter(&filter, test->gtest_case);
        words[1] = arena_strdup(arena, buffer_text(&filter));
        trial->asked_for_xml = is_quiet(trial);
        words[2] = trial->asked_for_xml ? GTEST_XML_FLAG : NULL;
    }
    ret->words = words;
}

static ssize_t write_output(void *context, const void *data, size_t size)
{
    struct trial *trial = context;
    struct execution *execution = trial->execution;
    bool awaits_match = !execution->scanner.findings.timeout_after;
    logbook_write(execution->attempt, LOG_STDOUT, data, size);
    if (trial->test->kind != TEST_GTEST_BINARY)
        scanner_feed(&execution->scanner, data, size);
    else if (execution->listing.size + size <= LISTING_MAX_BYTES)
        buffer_add(&execution->listing, data, size);
    else
        execution->listing_too_long = true;
    if (awaits_match && execution->scanner.findings.timeout_after)
        task_restart_clock(trial->task, trial->test->traits->ctest->timeout_after_ms,
                           "TIMEOUT_AFTER_MATCH");
    return (ssize_t)size;
}

static ssize_t write_errors(void *context, const void *data, size_t size)
{
    struct trial *trial = context;
    logbook_write(trial->execution->attempt, LOG_STDERR, data, size);
    return (ssize_t)size;
}

static void on_waiting(void *context, const char *host)
{
    (void)host;
    suite_count_running(((struct trial *)context)->suite, 0);
}

static void on_running(void *context, const struct site *site, const char *job,
                       struct task_streams *ret)
{
    (void)job;
    struct trial *trial = context;
    struct execution *execution = trial->execution = xalloc(sizeof *execution);
    execution->attempt = results_new_logbook(trial->suite->results, trial->test->name);
    execution->started_ms = clock_ms();
    scanner_init(&execution->scanner, trial->test);
    ret->output = (struct flow_end){ .fd = -1, .write = write_output, .context = trial };
    ret->errors = (struct flow_end){ .fd = -1, .write = write_errors, .context = trial };
    ret->written_folder = logbook_folder(execution->attempt);
    suite_count_running(trial->suite, 1);
    hangs_enter(&trial->suite->hangs, &execution->occupant, site);
}

/* NULL if it never ran. */
static struct execution *take_execution(struct trial *trial, const struct outcome *outcome)
{
    struct execution *execution = trial->execution;
    trial->execution = NULL;
    if (execution) {
        scanner_finish(&execution->scanner);
        suite_count_running(trial->suite, -1);
        hangs_leave(&trial->suite->hangs, &execution->occupant, outcome_is_timeout(outcome));
    }
    return execution;
}

static void execution_free(struct execution *execution)
{
    if (execution)
        buffer_clear(&execution->listing);
    free(execution);
}

static bool on_fault(void *context, const struct outcome *outcome)
{
    struct trial *trial = context;
    struct execution *execution = take_execution(trial, outcome);
    if (execution)
        trial_keep_lost_attempt(trial, execution->attempt, outcome);
    execution_free(execution);
    return true;
}

/* A main() of its own may reject the flag. It can still run as one test, unless cases were asked
 * for by name. */
static bool can_run_whole(const struct trial *trial, const Rrun__Exit *exit)
{
    struct test whole = *trial->test;
    whole.kind = TEST_COMMAND;
    int status = (int)exit->wait_status;
    return exit->outcome == RRUN__EXIT__OUTCOME__ENDED && WIFEXITED(status) &&
           selection_matches(&trial->suite->selection, &whole);
}

/* Gives false, with the binary's verdict, if the listing failed. */
static bool take_listing(struct trial *trial, const struct execution *execution,
                         const Rrun__Exit *exit, struct verdict *verdict)
{
    auto_strings struct strings cases = { 0 };
    gtest_parse_listing(buffer_text(&execution->listing), &cases);
    if (execution->listing_too_long)
        *verdict = verdict_make(STATUS_FAIL, "it printed over %d MiB", LISTING_MAX_BYTES >> 20);
    if (verdict->status == STATUS_FAIL && !cases.count && can_run_whole(trial, exit)) {
        results_say(trial->suite->results,
                    "%s does not list its cases (%s), so it runs as one test", trial->test->name,
                    verdict->reason);
    } else if (verdict->status != STATUS_PASS) {
        *verdict = verdict_make(verdict->status, "--gtest_list_tests: %s", verdict->reason);
        return false;
    }
    struct error err;
    if (suite_add_cases(trial->suite, trial->test, trial->cell, &cases, &err) < 0) {
        *verdict = verdict_make(STATUS_NOT_RUN, "%s", err.text);
        return false;
    }
    logbook_discard(execution->attempt);
    trial_drop(trial);
    return true;
}

static void on_ran(struct trial *trial, const struct execution *execution,
                   const struct outcome *outcome)
{
    const struct test *test = trial->test;
    const struct findings *findings = &execution->scanner.findings;
    struct verdict verdict = verdict_of_exit(test, outcome->exit, findings);
    bool exited_well =
        outcome->exit->outcome == RRUN__EXIT__OUTCOME__ENDED && !outcome->exit->wait_status;
    if (test->kind == TEST_GTEST_BINARY && take_listing(trial, execution, outcome->exit, &verdict))
        return;
    if (test->kind == TEST_GTEST_CASE && exited_well && !trial->asked_for_xml &&
        findings_lack_case(findings)) {
        if (!is_quiet(trial))
            array_push(&trial->suite->quiet_binaries, test->gtest_binary);
        logbook_discard(execution->attempt);
        execution_submit(trial);
        return;
    }
    if (exited_well && status_is_failure(verdict.status))
        dispatch_keep_record(trial->suite->dispatch, outcome->site, outcome->job);
    struct logbook_end end = attempt_end_of(outcome, &verdict);
    end.started_ms = execution->started_ms;
    trial_ran(trial, execution->attempt, &end, outcome->site);
}

static void on_done(void *context, const struct outcome *outcome)
{
    struct trial *trial = context;
    struct suite *suite = trial->suite;
    suite->tasks--;
    struct execution *execution = take_execution(trial, outcome);
    if (execution && outcome->kind == OUTCOME_RAN)
        on_ran(trial, execution, outcome);
    else
        trial_did_not_run(trial, execution ? execution->attempt : NULL, outcome);
    execution_free(execution);
    suite_advance(suite);
}

void execution_submit(struct trial *trial)
{
    static const struct task_handlers handlers = { describe, on_waiting, on_running, on_fault,
                                                   on_done };
    struct suite *suite = trial->suite;
    auto_arena struct arena arena = { 0 };
    struct placement placement = trial_placement(trial, &arena);
    bool urgent = trial->examines || trial->test->kind == TEST_GTEST_BINARY ||
                  (trial->step && trial->step->followers.count);
    suite->tasks++;
    trial->task =
        dispatch_add(suite->dispatch, &placement,
                     urgent ? URGENT_MS : results_expected_ms(suite->results, trial->test->name),
                     &handlers, trial);
}
