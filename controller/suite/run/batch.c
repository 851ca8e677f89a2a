#include "controller/suite/run/batch.h"

#include "base/units.h"
#include "controller/suite/run/single.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    FILTER_MAX_BYTES = 100 * 1024, /* Linux takes 128 KiB in one argument */
    PRELUDE_MAX_BYTES = 64 * 1024
};

/* One case, in one attempt at the batch. */
struct member {
    struct attempt *attempt; /* once it has begun */
    enum gtest_mark end;
    bool after_failure; /* an earlier case failed, and may have spoilt the process or the device */
};

struct batch {
    struct submission submission; /* its own attempt only gives a folder for what the job writes */
    struct trial_list trials;
    size_t size; /* for the batches that may follow from it */
    uint64_t case_timeout_ms;

    /* While it runs: */
    struct member *members;
    struct member *current, *stalled;
    size_t next; /* the case that should begin next */
    struct lines lines;
    struct buffer prelude; /* output between cases, which goes to the next one's log */
    const struct site *site;
    struct watch stall, cut;
    bool was_cut;            /* since its failure would stop the run */
    struct findings between; /* of all that is printed outside the batch's own cases */
    bool any_failed, any_repeated;
};

static void describe(void *context, struct plan_request *ret, struct arena *arena)
{
    struct batch *batch = context;
    const struct trial *first = batch->trials.items[0];
    request_describe(trials_of(context)->settings.requests, batch->submission.test,
                     first->cell->vary, ret, arena);
    auto_buffer struct buffer filter = { 0 };
    array_each(trial, &batch->trials)
        gtest_add_to_filter(&filter, (*trial)->submission.test->gtest_case);
    const char **words = arena_new(arena, const char *, 3);
    words[0] = batch->submission.test->argv[0];
    words[1] = arena_strdup(arena, buffer_text(&filter));
    ret->words = words;
    ret->name = arena_format(arena, "%s and %zu more", batch->submission.test->name,
                             batch->trials.count - 1);
    ret->timeout_ms *= batch->trials.count;
    /* Only in one stream does each line's place show which case wrote it. */
    ret->merge_output = true;
}

static void on_stall(void *context)
{
    struct batch *batch = context;
    batch->stalled = batch->current;
    task_cancel(batch->submission.task);
}

static void on_cut(void *context)
{
    struct batch *batch = context;
    batch->was_cut = true;
    task_cancel(batch->submission.task);
}

static void watch_for_stall(struct batch *batch)
{
    if (batch->case_timeout_ms)
        watch_after(&batch->stall, batch->case_timeout_ms);
}

static const struct test *test_of(const struct batch *batch, const struct member *member)
{
    return batch->trials.items[member - batch->members]->submission.test;
}

/* Cases come in order, unless they are shuffled. Gives whether the case is one of the batch's. */
static bool begin_case(struct batch *batch, const struct gtest_line *line)
{
    for (size_t i = 0; i < batch->trials.count; i++) {
        struct member *member = &batch->members[(batch->next + i) % batch->trials.count];
        const struct test *test = test_of(batch, member);
        if (!gtest_line_names(line, test->gtest_case))
            continue;
        batch->any_repeated |= member->attempt != NULL;
        if (member->attempt)
            return false;
        member->attempt = attempt_new_case(batch->submission.attempts, test, &batch->prelude);
        member->after_failure = batch->any_failed || batch->between.other_failed;
        buffer_clear(&batch->prelude);
        batch->current = member;
        batch->next = (size_t)(member - batch->members) + 1;
        watch_for_stall(batch);
        return true;
    }
    return false;
}

static void read_between_cases(struct batch *batch, const struct line *line)
{
    struct gtest_line parsed = gtest_parse_line(line->text);
    struct findings *between = &batch->between;
    bool was_in_other = *between->other_case;
    if (!was_in_other && parsed.mark == GTEST_RUN && begin_case(batch, &parsed))
        return;
    unsigned turns = between->turns;
    findings_add_gtest_line(between, NULL, line->text);
    /* A case that was not asked for takes none of the others' time. */
    if (between->turns > turns && batch->submission.task) {
        task_restart_clock(batch->submission.task,
                           batch->case_timeout_ms * (batch->trials.count + 1), "--timeout");
        watch_for_stall(batch);
    }
    if (!was_in_other && !*between->other_case && !gtest_is_heading(line->text) &&
        batch->prelude.size < PRELUDE_MAX_BYTES)
        buffer_add(&batch->prelude, line->data, line->size);
}

static void on_line(void *context, const struct line *line)
{
    struct batch *batch = context;
    if (!batch->current)
        read_between_cases(batch, line);
    struct member *member = batch->current;
    if (member && attempt_add_line(member->attempt, line)) {
        member->end = attempt_findings(member->attempt)->case_end;
        if (member->end == GTEST_FAILED && !member->after_failure &&
            trial_fails_in_batch(batch->trials.items[member - batch->members], batch->site))
            watch_after(&batch->cut, OPEN_FAILURE_SHOWN_AFTER_MS);
        batch->any_failed |= member->end == GTEST_FAILED;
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
    ret->output.write = write_output;
    batch->site = site;
    watch_init_timer(&batch->cut, on_cut, batch);
    watch_init_timer(&batch->stall, on_stall, batch);
    watch_for_stall(batch);
    trials_on_job_began(context, site);
}

/* Discards the attempts that no trial has taken. */
static void forget_job(struct batch *batch, struct attempt *shared)
{
    if (!shared)
        return;
    lines_finish(&batch->lines);
    for (size_t i = 0; i < batch->trials.count; i++)
        attempt_discard(batch->members[i].attempt);
    attempt_discard(shared);
    free(batch->members);
    buffer_clear(&batch->prelude);
    watch_clear(&batch->stall);
    watch_clear(&batch->cut);
    *batch =
        (struct batch){ batch->submission, batch->trials, batch->size, batch->case_timeout_ms };
}

static void leave_device(const struct batch *batch, const struct outcome *outcome)
{
    if (batch->members)
        trials_on_job_ended(&batch->submission, outcome_ended_as(outcome, ENDING_TIMED_OUT) ||
                                                    (batch->stalled && outcome->exit));
}

static bool on_fault(void *context, struct attempt *shared, const struct outcome *outcome)
{
    leave_device(context, outcome);
    forget_job(context, shared);
    return true;
}

/* Whether the cases account for how the process ended. An abort at exit, a leak that a sanitizer
 * reports or a failed SetUpTestSuite could be the doing of any of them. */
static bool is_explained(const struct batch *batch, const struct outcome *outcome)
{
    const struct findings *between = &batch->between;
    /* The summary names a failed suite, but a later crash would leave only the failure's message.
     */
    if (between->suite_failed || between->other_suite_failed || between->loose_failure ||
        batch->any_repeated)
        return false;
    if (batch->current || (batch->was_cut && outcome->kind == OUTCOME_CANCELLED))
        return true;
    struct ending ending = ending_of(outcome->exit);
    return outcome->kind == OUTCOME_RAN && ending_is_exit(ending) && between->over &&
           ending.code == (batch->any_failed || between->other_failed);
}

/* A clock of the controller's, unlike the runner's, also runs while files or output travel. */
static bool outcome_waited_much(const struct outcome *outcome, uint64_t limit_ms)
{
    const Rrun__FileReport *files = outcome->exit->files;
    return ((files ? files->waited_us : 0) + outcome->exit->output_waited_us) / 1000 >
           limit_ms / 10;
}

static struct verdict judge_case(const struct batch *batch, const struct member *member,
                                 const struct outcome *outcome)
{
    if (member != batch->current || outcome->kind == OUTCOME_RAN)
        return attempt_judge(member->attempt, outcome);
    if (member == batch->stalled && !outcome_waited_much(outcome, batch->case_timeout_ms))
        return verdict_make(STATUS_TIMEOUT, "it ran for over %s in a batch",
                            units_show_time(batch->case_timeout_ms).text);
    return verdict_make(STATUS_LOST, "its batch was ended");
}

static void hand_over(struct batch *batch, struct member *member, const struct outcome *outcome,
                      const char *written)
{
    struct trial *trial = batch->trials.items[member - batch->members];
    struct verdict verdict = judge_case(batch, member, outcome);
    bool failed = verdict.status != STATUS_PASS && verdict.status != STATUS_SKIP;
    /* A skip too: a case may take a spoilt device for none, and fail-fast skips the rest. */
    if ((verdict.status != STATUS_PASS && member->after_failure) || verdict.status == STATUS_OOM)
        verdict = verdict_make(STATUS_LOST,
                               "%s, not counted: earlier cases in its batch may be the cause",
                               status_name(verdict.status));

    struct attempt *attempt = member->attempt;
    member->attempt = NULL;
    /* What the process wrote goes with its first failure, or with its last case. Only the first
     * move finds the folder. */
    if (written && (failed || member == &batch->members[batch->next - 1]))
        (void)rename(written, attempt_folder(attempt));
    /* Alone, a hang is timed by the runner, which also takes its stacks and checks the device. */
    if (verdict.status == STATUS_LOST || verdict.status == STATUS_TIMEOUT)
        trial_leave_batch(trial, attempt, outcome, &verdict);
    else
        trial_ran(trial, attempt, outcome, &verdict);
}

/* A failure hides what the process's end would have said of the cases that passed, such as a leak.
 * That matters if the failure may not fail the run. */
static bool may_hide_a_failure(const struct batch *batch)
{
    const struct trials *trials = trials_of(&batch->submission);
    bool excusable = trials->settings.retries || batch->stalled, any_failed = false;
    for (const struct member *member = batch->members;
         member < batch->members + batch->trials.count; member++) {
        if (member != batch->current && member->end != GTEST_FAILED)
            continue;
        auto_rules struct rules rules = { 0 };
        expectations_find(trials->settings.requests->expectations, test_of(batch, member), &rules);
        excusable |= rules.count > 0;
        any_failed = true;
    }
    return any_failed && excusable && !trials->stopped;
}

static void split(struct batch *batch, const struct outcome *outcome, const char *written)
{
    bool explained = outcome->exit && is_explained(batch, outcome);
    bool in_doubt = explained && may_hide_a_failure(batch);
    struct batcher doubted = { batch->size }, unstarted = { batch->size };
    for (size_t i = 0; i < batch->trials.count; i++) {
        struct member *member = &batch->members[i];
        if (in_doubt && member->end == GTEST_OK)
            batcher_add(&doubted, batch->trials.items[i]);
        else if (explained && member->attempt)
            hand_over(batch, member, outcome, written);
        else if (explained && (batch->current || batch->was_cut))
            batcher_add(&unstarted, batch->trials.items[i]);
        else
            single_submit(batch->trials.items[i]);
    }
    batcher_flush(&doubted);
    batcher_flush(&unstarted);
}

static void on_done(void *context, struct attempt *shared, const struct outcome *outcome,
                    const struct verdict *verdict)
{
    (void)verdict; /* of the job as a whole, which is no test */
    auto_free struct batch *batch = context;
    const struct trials *trials = trials_of(context);
    leave_device(batch, outcome);
    if (shared && (outcome->kind == OUTCOME_RAN || outcome->kind == OUTCOME_CANCELLED)) {
        lines_finish(&batch->lines);
        split(batch, outcome, attempt_folder(shared));
    } else {
        array_each(trial, &batch->trials)
            trial_did_not_run(*trial, NULL, outcome);
    }
    forget_job(batch, shared);
    free(batch->trials.items);
    trials->settings.on_progress(trials->settings.context);
}

/* Takes `trials` over. */
static void submit(struct trial_list trials, size_t size)
{
    static const struct attempt_handlers handlers = { describe, NULL, on_running, on_fault,
                                                      on_done };
    const struct submission *first = &trials.items[0]->submission;
    struct batch *batch = xalloc(sizeof *batch);
    *batch = (struct batch){ { first->attempts, &handlers, first->test },
                             trials,
                             size,
                             request_timeout_ms(trials_of(first)->settings.requests, first->test) };
    uint64_t expected_ms = 0;
    array_each(trial, &trials)
        expected_ms +=
            results_expected_ms(first->attempts->results, (*trial)->submission.test->name);
    auto_arena struct arena arena = { 0 };
    struct placement placement = trial_placement(trials.items[0], &arena);
    attempts_submit(&batch->submission, &placement, expected_ms);
}

void batcher_flush(struct batcher *batcher)
{
    if (batcher->gathered.count > 1) {
        submit(batcher->gathered, batcher->size);
    } else {
        array_each(trial, &batcher->gathered)
            single_submit(*trial);
        free(batcher->gathered.items);
    }
    free(batcher->unsupported);
    *batcher = (struct batcher){ batcher->size };
}

/* Cases differ in where they may run only by their skip rules. */
void batcher_add(struct batcher *batcher, struct trial *trial)
{
    auto_arena struct arena arena = { 0 };
    const char *unsupported = trial_placement(trial, &arena).unsupported;
    size_t bytes = strlen(trial->submission.test->gtest_case) + 1;
    if (batcher->gathered.count >= batcher->size ||
        batcher->filter_bytes + bytes > FILTER_MAX_BYTES ||
        !string_is(batcher->unsupported, unsupported ? unsupported : "")) {
        batcher_flush(batcher);
        batcher->unsupported = xstrdup(unsupported ? unsupported : "");
    }
    batcher->filter_bytes += bytes;
    array_push(&batcher->gathered, trial);
}
