#include "controller/suite/run/batch.h"

#include "base/clock.h"
#include "base/units.h"
#include "controller/attempt/cases.h"
#include "controller/suite/expect/apart.h"
#include "controller/suite/run/input.h"
#include "controller/suite/run/single.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    WORD_MAX_BYTES = 100 * 1024,  /* Linux takes 128 KiB in one argument */
    WORDS_MAX_BYTES = 512 * 1024, /* and a quarter of the stack, mostly 2 MiB, in all */
    PRELUDE_MAX_BYTES = 64 * 1024,
    SEARCH_PARTS = 8
};

/* One case, in one attempt at the batch. */
struct member {
    struct attempt *attempt; /* once it has begun */
    bool passed, failed;     /* as its mark says; an expected failure is one too */
    bool after_failure; /* an earlier case failed, and may have spoilt the process or the device */
    size_t turn;        /* how many had begun before it */
    uint64_t ended_ms;  /* by clock_ms(), or 0 */
};

struct batch {
    struct submission submission; /* its own attempt only gives a folder for what the job writes */
    struct trial_list trials;
    const struct test **cases; /* of the trials */
    const struct cell *cell;
    struct batch_feeder *feeder; /* NULL if its cases are on its command line */
    bool is_closed;              /* no more are to come */

    /* While it runs: */
    struct member *members;
    struct member *current, *stalled;
    size_t next; /* the case that should begin next; 0 until one has */
    size_t begun;
    struct case_reader reader;
    struct buffer prelude; /* output between cases, which goes to the next one's log */
    const struct site *site;
    struct watch stall, cut;
    bool was_cut;            /* since its failure would stop the run */
    struct findings between; /* of all that is printed outside the batch's own cases */
    bool any_failed, any_repeated;
    size_t named;            /* of the cases, to a fed process */
    bool is_asking;          /* for more */
    struct fed_input *input; /* if it has a feeder */
    bool may_be_spoilt;      /* by a failure, expected or not */
};

static const struct framework *framework_of(const struct batch *batch)
{
    return batch->submission.test->framework;
}

static const struct request_settings *requests_of(const struct batch *batch)
{
    return trials_of(&batch->submission)->settings.requests;
}

static const struct test *test_of(const struct batch *batch, const struct member *member)
{
    return batch->cases[member - batch->members];
}

static void name_cases(const struct test *const *cases, size_t count, struct strings *words)
{
    cases[0]->framework->name_cases(&(struct case_order){ cases, count, ORDER_MARKED }, words);
}

/* For the cases from `first` on; 0 is no limit. It only backs up each case's own, which the
 * controller keeps. */
static uint64_t whole_timeout_ms(const struct batch *batch, size_t first)
{
    uint64_t whole_ms = request_setup_timeout_ms(requests_of(batch), batch->submission.test);
    for (size_t i = first; whole_ms && i < batch->trials.count; i++) {
        uint64_t case_ms = request_timeout_ms(requests_of(batch), batch->cases[i]);
        whole_ms = case_ms ? whole_ms + case_ms : 0;
    }
    return whole_ms;
}

static void describe(void *context, struct plan_request *ret, struct arena *arena)
{
    struct batch *batch = context;
    request_describe(requests_of(batch), batch->submission.test, batch->cell->vary, ret, arena);
    auto_strings struct strings words = { 0 };
    if (batch->feeder)
        framework_of(batch)->name_cases(&(struct case_order){ .purpose = ORDER_FED }, &words);
    else
        name_cases(batch->cases, batch->trials.count, &words);
    request_add_words(ret, &words, arena);
    request_set_cases(ret, framework_of(batch), NULL, arena);
    const struct test *test = batch->submission.test;
    apart_describe(requests_of(batch)->expectations, test, batch->cell,
                   batch->submission.attempts->dispatch, ret, arena);
    ret->name = !batch->feeder
                    ? arena_format(arena, "%s and %zu more", test->name, batch->trials.count - 1)
                : test->source_name ? test->source_name
                                    : test->name;
    ret->has_input = batch->feeder != NULL;
    ret->is_unwatched = !batch->feeder && batch->trials.items[0]->is_unwatched;
    ret->timeout_ms = whole_timeout_ms(batch, 0);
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
    uint64_t limit_ms = batch->current
                            ? request_timeout_ms(requests_of(batch), test_of(batch, batch->current))
                            : request_setup_timeout_ms(requests_of(batch), batch->submission.test);
    if (limit_ms)
        watch_after(&batch->stall, limit_ms);
    else
        watch_stop(&batch->stall);
}

/* Cases come in order, unless they are shuffled. Gives whether the case is one of the batch's. */
static bool begin_case(struct batch *batch, const char *key)
{
    for (size_t i = 0; i < batch->trials.count; i++) {
        struct member *member = &batch->members[(batch->next + i) % batch->trials.count];
        const struct test *test = test_of(batch, member);
        if (!string_is(key, test->case_key))
            continue;
        batch->any_repeated |= member->attempt != NULL;
        if (member->attempt)
            return false;
        member->attempt = attempt_new_case(batch->submission.attempts, test, &batch->prelude);
        member->after_failure = batch->may_be_spoilt || batch->between.other_failed;
        buffer_clear(&batch->prelude);
        member->turn = batch->begun++;
        batch->current = member;
        batch->next = (size_t)(member - batch->members) + 1;
        watch_for_stall(batch);
        return true;
    }
    return false;
}

static void end_case(struct batch *batch)
{
    struct member *member = batch->current;
    enum status status = attempt_findings(member->attempt)->case_status;
    /* Such a framework vouches for the verdicts that it gives, but not for a crash. */
    member->after_failure &= !framework_of(batch)->keeps_cases_apart;
    member->ended_ms = clock_ms();
    member->passed = status == STATUS_PASS;
    member->failed = status_is_failure(status) || status == STATUS_XFAIL;
    if (status_is_failure(status) && !member->after_failure &&
        trial_fails_in_batch(batch->trials.items[member - batch->members], batch->site))
        watch_after(&batch->cut, OPEN_FAILURE_SHOWN_AFTER_MS);
    batch->any_failed |= status_is_failure(status);
    batch->may_be_spoilt |= member->failed;
    batch->current = NULL;
    watch_for_stall(batch);
}

/* After a runner's fault, a new process is first given all the cases that the batch has already. */
static void answer(struct batch *batch)
{
    size_t count = batch->trials.count - batch->named;
    if (!batch->is_asking || (!count && !batch->is_closed))
        return;
    batch->is_asking = false;
    if (count) {
        auto_strings struct strings words = { 0 };
        name_cases(batch->cases + batch->named, count, &words);
        strings_add(&words, "");
        array_each(word, &words)
            fed_input_add(batch->input, *word, strlen(*word) + 1);
        batch->named += count;
        if (batch->submission.task)
            task_restart_clock(batch->submission.task, whole_timeout_ms(batch, batch->next),
                               "--timeout");
    }
    if (batch->is_closed)
        fed_input_end(batch->input);
}

static void on_cases_wanted(struct batch *batch)
{
    batch->is_asking = true;
    answer(batch);
    /* A process that has ended since it asked can take none. */
    if (batch->is_asking && batch->submission.task)
        batch->feeder->on_hungry(batch->feeder);
}

static void read_between_cases(struct batch *batch, const struct mark *mark)
{
    struct findings *between = &batch->between;
    if (!*between->other_case && mark->kind == MARK_CASE_BEGAN && begin_case(batch, mark->key))
        return;
    if (mark->kind == MARK_CASES_WANTED && batch->feeder)
        on_cases_wanted(batch);
    if (mark->kind == MARK_RUN_STOPPED && batch->next)
        attempt_add_mark(batch->members[batch->next - 1].attempt, mark);
    unsigned turns = between->turns;
    findings_add_mark(between, NULL, mark);
    /* A case that was not asked for takes none of the others' time. */
    if (between->turns > turns && batch->submission.task) {
        task_restart_clock(batch->submission.task, whole_timeout_ms(batch, 0), "--timeout");
        watch_for_stall(batch);
    }
}

static void on_mark(void *context, const struct mark *mark)
{
    struct batch *batch = context;
    if (!batch->current || mark->kind == MARK_DOUBT)
        read_between_cases(batch, mark);
    if (batch->current && attempt_add_mark(batch->current->attempt, mark))
        end_case(batch);
}

static void on_output(void *context, const char *data, size_t size, bool is_heading)
{
    struct batch *batch = context;
    if (batch->current)
        attempt_write(batch->current->attempt, LOG_STDOUT, data, size);
    else if (!is_heading && !*batch->between.other_case && batch->prelude.size < PRELUDE_MAX_BYTES)
        buffer_add(&batch->prelude, data, size);
}

static ssize_t write_output(void *context, const void *data, size_t size)
{
    reader_feed(&((struct batch *)context)->reader, data, size);
    return (ssize_t)size;
}

static void on_running(void *context, const struct site *site, const char *job,
                       struct task_streams *ret)
{
    (void)job;
    struct batch *batch = context;
    batch->members = xalloc((batch->trials.count + 1) * sizeof *batch->members);
    batch->reader = (struct case_reader){ framework_of(batch), batch->cases, batch->trials.count,
                                          on_output,           on_mark,      batch };
    ret->output.write = write_output;
    if (batch->feeder) {
        batch->input = fed_input_new();
        ret->input = fed_input_source(batch->input);
    }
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
    reader_finish(&batch->reader);
    for (size_t i = 0; i < batch->trials.count; i++)
        attempt_discard(batch->members[i].attempt);
    attempt_discard(shared);
    free(batch->members);
    buffer_clear(&batch->prelude);
    fed_input_free(batch->input);
    watch_clear(&batch->stall);
    watch_clear(&batch->cut);
    *batch = (struct batch){ batch->submission, batch->trials, batch->cases,
                             batch->cell,       batch->feeder, batch->is_closed };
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
        between->in_doubt || batch->any_repeated)
        return false;
    if (batch->current || (batch->was_cut && outcome->kind == OUTCOME_CANCELLED) ||
        (between->stopped && batch->next))
        return true;
    struct ending ending = ending_of(outcome->exit);
    if (outcome->kind != OUTCOME_RAN || !ending_is_exit(ending) || !between->over)
        return false;
    int failure_code = framework_of(batch)->failure_code;
    if (!batch->any_failed && !between->other_failed)
        return ending.code == 0;
    return failure_code ? ending.code == failure_code : ending.code != 0;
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
    uint64_t limit_ms = request_timeout_ms(requests_of(batch), test_of(batch, member));
    if (member == batch->stalled && !outcome_waited_much(outcome, limit_ms))
        return verdict_make(STATUS_TIMEOUT, "it ran for over %s in a batch",
                            units_show_time(limit_ms).text);
    return verdict_make(STATUS_LOST, "its batch was ended");
}

static void hand_over(struct batch *batch, struct member *member, const struct outcome *outcome,
                      const char *written)
{
    struct trial *trial = batch->trials.items[member - batch->members];
    struct verdict verdict = judge_case(batch, member, outcome);
    bool failed = status_needs_a_look(verdict.status);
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
    if (verdict.status == STATUS_LOST ||
        (verdict.status == STATUS_TIMEOUT && member == batch->current))
        trial_leave_batch(trial, attempt, outcome, &verdict);
    else
        trial_ran(trial, attempt, outcome, &verdict);
}

/* A failure hides what the process's end would have said of the cases that passed, such as a leak.
 * That matters if the failure may not fail the run. */
static bool may_hide_a_failure(const struct batch *batch)
{
    const struct trials *trials = trials_of(&batch->submission);
    if (framework_of(batch)->keeps_cases_apart)
        return false;
    bool excusable = trials->settings.retries || batch->stalled, any_failed = false;
    for (const struct member *member = batch->members;
         member < batch->members + batch->trials.count; member++) {
        if (member != batch->current && !member->failed)
            continue;
        auto_rules struct rules rules = { 0 };
        expectations_find(trials->settings.requests->expectations, test_of(batch, member), &rules);
        array_each(rule, &rules)
            excusable |= (*rule)->verb != RULE_APART;
        any_failed = true;
    }
    return any_failed && excusable && !trials->stopped;
}

/* Any of these may be the cause of how their process ended. Where a start is costly, the cause is
 * narrowed down in steps. */
static void search_among(const struct batch *batch, const struct trial_list *suspects)
{
    size_t size = framework_of(batch)->takes_more_cases ? 1 + suspects->count / SEARCH_PARTS : 1;
    for (size_t i = 0; i < suspects->count; i += size)
        batch_submit(suspects->items + i, SMALLER(size, suspects->count - i));
}

static void split(struct batch *batch, const struct outcome *outcome, const char *written,
                  struct trial_list *unstarted)
{
    bool explained = outcome->exit && is_explained(batch, outcome);
    bool in_doubt = explained && may_hide_a_failure(batch);
    attempts_tell_verdict(batch->submission.attempts, outcome,
                          explained && !batch->current && !batch->any_failed);
    struct trial_list doubted = { 0 }, suspects = { 0 };
    for (size_t i = 0; i < batch->trials.count; i++) {
        struct member *member = &batch->members[i];
        if (explained && member->passed &&
            (trial_doubts_pass(batch->trials.items[i], outcome) || in_doubt))
            array_push(&doubted, batch->trials.items[i]);
        else if (explained && member->attempt)
            hand_over(batch, member, outcome, written);
        else if (explained && (batch->current || batch->was_cut || batch->between.stopped))
            array_push(unstarted, batch->trials.items[i]);
        else
            array_push(&suspects, batch->trials.items[i]);
    }
    search_among(batch, &suspects);
    free(suspects.items);
    batch_submit(doubted.items, doubted.count);
    free(doubted.items);
}

static Rrun__Case *describe_case(const struct batch *batch, const struct member *member,
                                 uint64_t job_started_ms, const struct outcome *outcome,
                                 struct arena *arena)
{
    const struct test *test = test_of(batch, member);
    Rrun__Case *message = case_describe(test, request_timeout_ms(requests_of(batch), test),
                                        requests_of(batch)->planner, arena);
    if (!message)
        return NULL;
    message->from_ms = attempt_started_ms(member->attempt) - job_started_ms;
    message->to_ms = (member->ended_ms ? member->ended_ms : clock_ms()) - job_started_ms;
    message->status = bytes_of(status_name(judge_case(batch, member, outcome).status));
    return message;
}

/* `rrun why` needs them if one has failed, or if they were the neighbours of a failure. */
static void record_cases(const struct batch *batch, const struct attempt *shared,
                         const struct outcome *outcome)
{
    if (outcome->kind != OUTCOME_RAN ||
        !message_list_has(outcome->site->hello, abilities, ABILITY_CASES) ||
        !(batch->feeder || batch->any_failed || batch->current || outcome->exit->had_company))
        return;
    auto_arena struct arena arena = { 0 };
    Rrun__Case **cases = arena_new(&arena, Rrun__Case *, batch->begun);
    for (const struct member *member = batch->members;
         member < batch->members + batch->trials.count; member++)
        if (member->attempt)
            cases[member->turn] =
                describe_case(batch, member, attempt_started_ms(shared), outcome, &arena);
    cases_record(cases, batch->begun, batch->submission.attempts->dispatch, outcome);
}

static void on_done(void *context, struct attempt *shared, const struct outcome *outcome,
                    const struct verdict *verdict)
{
    (void)verdict; /* of the job as a whole, which is no test */
    auto_free struct batch *batch = context;
    const struct trials *trials = trials_of(context);
    struct trial_list unstarted = { 0 };
    leave_device(batch, outcome);
    if (shared && (outcome->kind == OUTCOME_RAN || outcome->kind == OUTCOME_CANCELLED)) {
        reader_finish(&batch->reader);
        record_cases(batch, shared, outcome);
        split(batch, outcome, attempt_folder(shared), &unstarted);
    } else {
        array_each(trial, &batch->trials)
            trial_did_not_run(*trial, NULL, outcome);
    }
    forget_job(batch, shared);
    if (batch->feeder) {
        batch->feeder->on_ended(batch->feeder, unstarted);
    } else {
        batch_submit(unstarted.items, unstarted.count);
        free(unstarted.items);
    }
    free(batch->trials.items);
    free(batch->cases);
    trials->settings.on_progress(trials->settings.context);
}

static bool fits_command_line(const struct test *const *cases, size_t count)
{
    auto_strings struct strings words = { 0 };
    name_cases(cases, count, &words);
    size_t bytes = 0, longest = 0;
    array_each(word, &words) {
        bytes += strlen(*word) + 1 + sizeof *word;
        longest = LARGER(longest, strlen(*word));
    }
    return bytes <= WORDS_MAX_BYTES && longest <= WORD_MAX_BYTES;
}

static const struct attempt_handlers handlers = { describe, NULL, on_running, on_fault, on_done };

void batch_submit(struct trial *const *trials, size_t count)
{
    if (count == 1)
        single_submit(*trials);
    if (count <= 1)
        return;
    const struct test **cases = xalloc(count * sizeof(const struct test *));
    for (size_t i = 0; i < count; i++)
        cases[i] = trials[i]->submission.test;
    if (!fits_command_line(cases, count)) {
        free(cases);
        batch_submit(trials, count / 2);
        batch_submit(trials + count / 2, count - count / 2);
        return;
    }
    struct attempts *attempts = trials[0]->submission.attempts;
    struct batch *batch = xalloc(sizeof *batch);
    *batch = (struct batch){ { attempts, &handlers, cases[0] }, .cases = cases, trials[0]->cell };
    uint64_t expected_ms = 0, gpu_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        array_push(&batch->trials, trials[i]);
        expected_ms += results_expected_ms(attempts->results, cases[i]->name);
        uint64_t own_bytes = results_expected_gpu_bytes(attempts->results, cases[i]->name);
        gpu_bytes = LARGER(gpu_bytes, own_bytes);
    }
    auto_arena struct arena arena = { 0 };
    struct placement placement = trial_placement(trials[0], &arena);
    attempts_submit(&batch->submission, &placement, expected_ms);
    task_measure(batch->submission.task, gpu_bytes);
}

struct batch *batch_open(struct trials *trials, const struct test *test, const struct cell *cell,
                         uint64_t expected_ms, struct batch_feeder *feeder)
{
    struct batch *batch = xalloc(sizeof *batch);
    *batch = (struct batch){ { &trials->attempts, &handlers, test }, .cell = cell, feeder };
    auto_arena struct arena arena = { 0 };
    struct placement placement = request_placement(trials->settings.requests, test, cell, &arena);
    attempts_submit(&batch->submission, &placement, expected_ms);
    return batch;
}

void batch_feed(struct batch *batch, struct trial *const *trials, size_t count)
{
    size_t before = batch->trials.count;
    batch->cases = xrealloc(batch->cases, (before + count) * sizeof(const struct test *));
    for (size_t i = 0; i < count; i++) {
        array_push(&batch->trials, trials[i]);
        batch->cases[before + i] = trials[i]->submission.test;
    }
    if (!batch->members)
        return;
    struct member *old = batch->members;
    batch->members = memcpy(xalloc((before + count) * sizeof *old), old, before * sizeof *old);
    batch->current = batch->current ? batch->members + (batch->current - old) : NULL;
    batch->stalled = batch->stalled ? batch->members + (batch->stalled - old) : NULL;
    free(old);
    batch->reader.cases = batch->cases;
    batch->reader.count = batch->trials.count;
    answer(batch);
}

void batch_close(struct batch *batch)
{
    batch->is_closed = true;
    if (batch->trials.count)
        answer(batch);
    else if (batch->submission.task)
        task_cancel(batch->submission.task);
}
