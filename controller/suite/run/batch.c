/* Runs several GoogleTest cases in one process, and tells from its output which case did what.
 * Where that cannot be told, the cases run again with a process each. */
#include "base/clock.h"
#include "base/units.h"
#include "controller/suite/run/execution.h"
#include "controller/suite/run/request.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

enum {
    FILTER_MAX_BYTES = 100 * 1024, /* Linux takes 128 KiB in one argument */
    PRELUDE_MAX_BYTES = 64 * 1024
};

/* One case, in one attempt at the batch. */
struct member {
    struct logbook *attempt; /* once it has begun */
    struct findings findings;
    uint64_t started_us, duration_us;
    bool after_failure; /* an earlier case failed, and may have spoilt the process or the device */
};

struct batch {
    struct suite *suite;
    struct trials trials;
    struct task *task;
    uint64_t case_timeout_ms;

    /* While it runs: */
    struct member *members;
    struct member *current, *stalled;
    size_t next;            /* the case that should begin next */
    struct logbook *shared; /* gives a folder for what the process writes */
    struct lines lines;
    struct occupant occupant;
    struct buffer prelude; /* output between cases, which goes to the next one's log */
    struct watch stall;
    bool any_failed, suite_failed, over;
};

static void describe(void *context, struct plan_request *ret, struct arena *arena)
{
    struct batch *batch = context;
    const struct trial *first = batch->trials.items[0];
    test_describe(batch->suite, first->test, first->cell->vary, ret, arena);
    auto_buffer struct buffer filter = { 0 };
    array_each(trial, &batch->trials)
        gtest_add_to_filter(&filter, (*trial)->test->gtest_case);
    const char **words = arena_new(arena, const char *, 3);
    words[0] = first->test->argv[0];
    words[1] = arena_strdup(arena, buffer_text(&filter));
    ret->words = words;
    ret->name = arena_format(arena, "%s and %zu more", first->test->name, batch->trials.count - 1);
    ret->timeout_ms *= batch->trials.count;
    /* Only in one stream does each line's place show which case wrote it. */
    ret->merge_output = true;
}

static void on_stall(void *context)
{
    struct batch *batch = context;
    batch->stalled = batch->current;
    task_cancel(batch->task);
}

static void watch_for_stall(struct batch *batch)
{
    if (batch->case_timeout_ms)
        watch_after(&batch->stall, batch->case_timeout_ms);
}

static const struct test *test_of(const struct batch *batch, const struct member *member)
{
    return batch->trials.items[member - batch->members]->test;
}

/* Cases come in order, unless they are shuffled. */
static void begin_case(struct batch *batch, const struct gtest_line *line)
{
    for (size_t i = 0; i < batch->trials.count; i++) {
        struct member *member = &batch->members[(batch->next + i) % batch->trials.count];
        const struct test *test = test_of(batch, member);
        if (member->attempt || !gtest_line_names(line, test->gtest_case))
            continue;
        member->attempt = results_new_logbook(batch->suite->results, test->name);
        member->started_us = clock_us();
        member->after_failure = batch->any_failed;
        logbook_write(member->attempt, LOG_STDOUT, buffer_text(&batch->prelude),
                      batch->prelude.size);
        buffer_clear(&batch->prelude);
        batch->current = member;
        batch->next = (size_t)(member - batch->members) + 1;
        watch_for_stall(batch);
        return;
    }
}

static void read_between_cases(struct batch *batch, const struct line *line)
{
    struct gtest_line parsed = gtest_parse_line(line->text);
    /* The summary names a failed suite, but a later crash would leave no summary. */
    batch->suite_failed |=
        parsed.mark == GTEST_SUITE_FAILED || parsed.mark == GTEST_FAILURE_MESSAGE;
    batch->over |= parsed.mark == GTEST_END;
    if (parsed.mark == GTEST_RUN)
        begin_case(batch, &parsed);
    else if (!gtest_is_heading(line->text) && batch->prelude.size < PRELUDE_MAX_BYTES)
        buffer_add(&batch->prelude, line->data, line->size);
}

static void on_line(void *context, const struct line *line)
{
    struct batch *batch = context;
    if (!batch->current)
        read_between_cases(batch, line);
    struct member *member = batch->current;
    if (!member)
        return;
    logbook_write(member->attempt, LOG_STDOUT, line->data, line->size);
    findings_add_line(&member->findings, test_of(batch, member), line->text);
    if (member->findings.case_end) {
        member->duration_us = clock_us() - member->started_us;
        batch->any_failed |= member->findings.case_end == GTEST_FAILED;
        batch->current = NULL;
        watch_for_stall(batch);
    }
}

static ssize_t write_output(void *context, const void *data, size_t size)
{
    lines_feed(&((struct batch *)context)->lines, data, size);
    return (ssize_t)size;
}

static void on_running(void *context, const struct site *site, const char *job,
                       struct task_streams *ret)
{
    (void)job;
    struct batch *batch = context;
    batch->members = xalloc(batch->trials.count * sizeof *batch->members);
    batch->lines = (struct lines){ on_line, batch };
    batch->shared = results_new_logbook(batch->suite->results, batch->trials.items[0]->test->name);
    ret->output = (struct flow_end){ .fd = -1, .write = write_output, .context = batch };
    ret->written_folder = logbook_folder(batch->shared);
    watch_init_timer(&batch->stall, on_stall, batch);
    watch_for_stall(batch);
    suite_count_running(batch->suite, 1);
    hangs_enter(&batch->suite->hangs, &batch->occupant, site);
}

/* Discards the attempts that no trial has taken. */
static void forget_run(struct batch *batch)
{
    if (!batch->members)
        return;
    lines_finish(&batch->lines);
    for (size_t i = 0; i < batch->trials.count; i++)
        if (batch->members[i].attempt)
            logbook_discard(batch->members[i].attempt);
    logbook_discard(batch->shared);
    free(batch->members);
    buffer_clear(&batch->prelude);
    watch_clear(&batch->stall);
    suite_count_running(batch->suite, -1);
    *batch = (struct batch){ batch->suite, batch->trials, batch->task, batch->case_timeout_ms };
}

static void leave_device(struct batch *batch, const struct outcome *outcome)
{
    if (batch->members)
        hangs_leave(&batch->suite->hangs, &batch->occupant,
                    outcome_is_timeout(outcome) || (batch->stalled && outcome->exit));
}

static bool on_fault(void *context, const struct outcome *outcome)
{
    struct batch *batch = context;
    leave_device(batch, outcome);
    forget_run(batch);
    return true;
}

/* Whether the cases account for how the process ended. An abort at exit, a leak that a sanitizer
 * reports or a failed SetUpTestSuite could be the doing of any of them. */
static bool is_explained(const struct batch *batch, const struct outcome *outcome)
{
    if (batch->suite_failed)
        return false;
    if (batch->current)
        return true;
    const Rrun__Exit *exit = outcome->exit;
    return outcome->kind == OUTCOME_RAN && exit->outcome == RRUN__EXIT__OUTCOME__ENDED &&
           batch->over && exit->wait_status == (unsigned)W_EXITCODE(batch->any_failed, 0);
}

/* A clock of the controller's, unlike the runner's, also runs while files are fetched. */
static bool outcome_waited_much(const struct outcome *outcome, uint64_t limit_ms)
{
    const Rrun__FileReport *files = outcome->exit->files;
    return files && files->waited_us / 1000 > limit_ms / 10;
}

static struct verdict judge_last_case(const struct batch *batch, const struct outcome *outcome)
{
    const struct member *member = batch->current;
    if (outcome->kind == OUTCOME_RAN)
        return verdict_of_exit(test_of(batch, member), outcome->exit, &member->findings);

    if (member == batch->stalled && !outcome_waited_much(outcome, batch->case_timeout_ms))
        return verdict_make(STATUS_TIMEOUT, "it ran for over %s in a batch",
                            units_show_time(batch->case_timeout_ms).text);
    return verdict_make(STATUS_LOST, "its batch was ended");
}

static void hand_over(struct batch *batch, struct member *member, const struct outcome *outcome)
{
    struct trial *trial = batch->trials.items[member - batch->members];
    bool last = member == batch->current;
    struct verdict verdict =
        last ? judge_last_case(batch, outcome) : verdict_of_case(&member->findings);
    bool failed = verdict.status != STATUS_PASS && verdict.status != STATUS_SKIP;
    /* A skip too: a case may take a spoilt device for none, and fail-fast skips the rest. */
    if ((verdict.status != STATUS_PASS && member->after_failure) || verdict.status == STATUS_OOM)
        verdict = verdict_make(STATUS_LOST,
                               "%s, not counted: earlier cases in its batch may be the cause",
                               status_name(verdict.status));

    struct logbook_end end = attempt_end_of(outcome, &verdict);
    end.in_batch = !last;
    end.started_ms = member->started_us / 1000;
    end.duration_us = LARGER(last ? clock_us() - member->started_us : member->duration_us, 1);
    struct logbook *attempt = member->attempt;
    member->attempt = NULL;
    /* What the process wrote goes with its first failure, or with its last case. Only the first
     * move finds the folder. */
    if (failed || member == &batch->members[batch->next - 1])
        (void)rename(logbook_folder(batch->shared), logbook_folder(attempt));
    if (failed && outcome->exit->wait_status == 0)
        dispatch_keep_record(batch->suite->dispatch, outcome->site, outcome->job);
    /* Alone, a hang is timed by the runner, which also takes its stacks and checks the device. */
    if (verdict.status == STATUS_LOST || verdict.status == STATUS_TIMEOUT)
        trial_leave_batch(trial, attempt, &end, outcome->site);
    else
        trial_ran(trial, attempt, &end, outcome->site);
}

/* A failure hides what the process's end would have said of the cases that passed, such as a leak.
 * That matters if the failure may not fail the run. */
static bool may_hide_a_failure(const struct batch *batch)
{
    const struct suite *suite = batch->suite;
    bool excusable = suite->options->retries || batch->stalled, any_failed = false;
    for (const struct member *member = batch->members;
         member < batch->members + batch->trials.count; member++) {
        if (member != batch->current && member->findings.case_end != GTEST_FAILED)
            continue;
        auto_rules struct rules rules = { 0 };
        expectations_find(&suite->expectations, test_of(batch, member), &rules);
        excusable |= rules.count > 0;
        any_failed = true;
    }
    return any_failed && excusable && !suite->stopped;
}

static void split(struct batch *batch, const struct outcome *outcome)
{
    bool explained = outcome->exit && is_explained(batch, outcome);
    bool in_doubt = explained && may_hide_a_failure(batch);
    struct trials doubted = { 0 }, unstarted = { 0 };
    for (size_t i = 0; i < batch->trials.count; i++) {
        struct member *member = &batch->members[i];
        if (in_doubt && member->findings.case_end == GTEST_OK)
            array_push(&doubted, batch->trials.items[i]);
        else if (explained && member->attempt)
            hand_over(batch, member, outcome);
        else if (explained && batch->current)
            array_push(&unstarted, batch->trials.items[i]);
        else
            execution_submit(batch->trials.items[i]);
    }
    batches_submit(&doubted);
    batches_submit(&unstarted);
    free(doubted.items);
    free(unstarted.items);
}

static void on_done(void *context, const struct outcome *outcome)
{
    struct batch *batch = context;
    struct suite *suite = batch->suite;
    suite->tasks--;
    leave_device(batch, outcome);
    if (batch->members && (outcome->kind == OUTCOME_RAN || outcome->kind == OUTCOME_CANCELLED)) {
        lines_finish(&batch->lines);
        split(batch, outcome);
    } else {
        array_each(trial, &batch->trials)
            trial_did_not_run(*trial, NULL, outcome);
    }
    forget_run(batch);
    free(batch->trials.items);
    free(batch);
    suite_advance(suite);
}

/* Takes `trials` over. */
static void submit(struct trials *trials)
{
    static const struct task_handlers handlers = { describe, NULL, on_running, on_fault, on_done };
    if (trials->count < 2) {
        array_each(trial, trials)
            execution_submit(*trial);
        trials->count = 0;
        return;
    }
    struct batch *batch = xalloc(sizeof *batch);
    struct suite *suite = batch->suite = trials->items[0]->suite;
    batch->case_timeout_ms = test_timeout_ms(suite, trials->items[0]->test);
    batch->trials = *trials;
    *trials = (struct trials){ 0 };
    uint64_t expected_ms = 0;
    array_each(trial, &batch->trials)
        expected_ms += results_expected_ms(suite->results, (*trial)->test->name);
    auto_arena struct arena arena = { 0 };
    struct placement placement = trial_placement(batch->trials.items[0], &arena);
    suite->tasks++;
    batch->task = dispatch_add(suite->dispatch, &placement, expected_ms, &handlers, batch);
}

/* Cases differ in where they may run only by their skip rules. */
void batches_submit(const struct trials *trials)
{
    struct trials gathered = { 0 };
    auto_free char *shunned = NULL;
    size_t filter_bytes = 0;
    array_each(item, trials) {
        struct trial *trial = *item;
        auto_arena struct arena arena = { 0 };
        const char *unsupported = trial_placement(trial, &arena).unsupported;
        filter_bytes += strlen(trial->test->gtest_case) + 1;
        if (gathered.count >= (size_t)trial->suite->options->batch ||
            filter_bytes > FILTER_MAX_BYTES ||
            !string_is(shunned, unsupported ? unsupported : "")) {
            submit(&gathered);
            filter_bytes = strlen(trial->test->gtest_case);
            free(shunned);
            shunned = xstrdup(unsupported ? unsupported : "");
        }
        array_push(&gathered, trial);
    }
    submit(&gathered);
    free(gathered.items);
}
