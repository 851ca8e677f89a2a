#include "controller/attempt/attempt.h"

#include "base/clock.h"
#include "base/units.h"
#include "controller/attempt/shortage.h"
#include "controller/model/wrappers.h"

#include <stdio.h>
#include <stdlib.h>

struct attempt {
    const struct attempts *attempts;
    struct logbook *logbook; /* NULL if there are no results */
    struct scanner scanner;
    uint64_t started_us;
    bool is_case, lacks_version;
    uint64_t case_ended_us; /* 0 unless the case ended before its job did */
    struct shortage shortage;
};

static void store_output(void *context, const char *data, size_t size)
{
    logbook_write(((struct attempt *)context)->logbook, LOG_STDOUT, data, size);
}

struct attempt *attempt_new(const struct attempts *attempts, const struct test *test)
{
    struct attempt *attempt = xalloc(sizeof *attempt);
    attempt->attempts = attempts;
    attempt->logbook =
        attempts->results ? results_new_logbook(attempts->results, test->name) : NULL;
    attempt->started_us = clock_us();
    scanner_init(&attempt->scanner, test);
    if (test->kind == TEST_CASE && !test->framework->marks_are_usual_output) {
        attempt->scanner.on_output = store_output;
        attempt->scanner.context = attempt;
    }
    return attempt;
}

static bool ends_with_missing_version(const char *text, size_t size)
{
    static const char words[] = "' not found (required by ";
    const char *before = memrchr(text, '\n', size - 1), *line = before ? before : text;
    return memmem(line, size - (size_t)(line - text), words, strlen(words));
}

void attempt_write(struct attempt *attempt, enum log_stream stream, const void *data, size_t size)
{
    if (!attempt->logbook)
        return;
    if (stream == LOG_STDERR && size)
        attempt->lacks_version = ends_with_missing_version(data, size);
    if (attempt->attempts->shares_devices)
        shortage_scan(&attempt->shortage, data, size);
    bool is_scanned = stream == LOG_STDOUT && !attempt->is_case;
    if (!is_scanned || !attempt->scanner.on_output)
        logbook_write(attempt->logbook, stream, data, size);
    if (is_scanned)
        scanner_feed(&attempt->scanner, data, size);
}

const struct findings *attempt_findings(const struct attempt *attempt)
{
    return &attempt->scanner.findings;
}

bool attempt_lacks_version(const struct attempt *attempt)
{
    return attempt && attempt->lacks_version;
}

bool attempt_names_shortage(const struct attempt *attempt)
{
    return attempt->shortage.is_named;
}

const char *attempt_folder(const struct attempt *attempt)
{
    return attempt->logbook ? logbook_folder(attempt->logbook) : NULL;
}

uint64_t attempt_started_ms(const struct attempt *attempt)
{
    return attempt->started_us / 1000;
}

struct attempt *attempt_new_case(const struct attempts *attempts, const struct test *test,
                                 const struct buffer *prelude)
{
    struct attempt *attempt = attempt_new(attempts, test);
    attempt->is_case = true;
    logbook_write(attempt->logbook, LOG_STDOUT, prelude->data, prelude->size);
    return attempt;
}

bool attempt_add_mark(struct attempt *attempt, const struct mark *mark)
{
    findings_add_mark(&attempt->scanner.findings, attempt->scanner.test->case_key, mark);
    if (attempt->scanner.findings.case_ended && !attempt->case_ended_us)
        attempt->case_ended_us = clock_us();
    return attempt->case_ended_us != 0;
}

bool outcome_ended_as(const struct outcome *outcome, enum ending_kind kind)
{
    return outcome->kind == OUTCOME_RAN && ending_of(outcome->exit).kind == kind;
}

/* The findings hold only the start of a long line, and what is left of a secret there would not be
 * known for one later. A verdict quotes these texts, but does not depend on their words. */
static const struct findings *masked_findings(struct attempt *attempt)
{
    struct findings *found = &attempt->scanner.findings;
    if (!attempt->logbook)
        return found;
    logbook_mask_quote(attempt->logbook, found->reason, sizeof found->reason);
    logbook_mask_quote(attempt->logbook, found->skip_message, sizeof found->skip_message);
    logbook_mask_quote(attempt->logbook, found->other_case, sizeof found->other_case);
    logbook_mask_quote(attempt->logbook, found->meson.failure, sizeof found->meson.failure);
    logbook_mask_quote(attempt->logbook, found->meson.error, sizeof found->meson.error);
    /* The results that piglit knows are all shorter. */
    if (strlen(found->piglit) + 1 == sizeof found->piglit)
        logbook_mask_quote(attempt->logbook, found->piglit, sizeof found->piglit);
    return found;
}

struct verdict attempt_judge(struct attempt *attempt, const struct outcome *outcome)
{
    if (attempt && attempt->case_ended_us)
        return verdict_of_case(masked_findings(attempt));
    if (!attempt || outcome->kind != OUTCOME_RAN) {
        bool is_lost = outcome->kind == OUTCOME_LOST || outcome->kind == OUTCOME_CANCELLED;
        return verdict_make(is_lost ? STATUS_LOST : STATUS_NOT_RUN, "%s",
                            outcome->reason ? outcome->reason : "");
    }
    scanner_finish(&attempt->scanner);
    return verdict_of_exit(attempt->scanner.test, outcome->exit, masked_findings(attempt));
}

/* The arguments that run just this case, with its framework's usual output. */
static void add_repro_arguments(const struct test *test, struct strings *out)
{
    if (test->kind != TEST_CASE || test->framework->marks_are_usual_output)
        return;
    auto_unwrapped struct unwrapped command;
    wrappers_remove(test->argv, &command);
    for (size_t i = 1; i < command.words.count; i++)
        strings_add(out, command.words.items[i]);
    test->framework->name_cases(&(struct case_order){ &test, 1, ORDER_FOR_PERSON }, out);
}

static bool is_in_range(struct pid_range range, int pid)
{
    return range.first <= range.last ? pid >= range.first && pid <= range.last
                                     : pid >= range.first || pid <= range.last;
}

/* Leaves out the crashes of earlier cases in the job, which may have been meant. */
static const Rrun__Exit *with_own_crashes(const Rrun__Exit *exit, struct pid_range pids,
                                          struct arena *arena)
{
    if (!exit || !exit->evidence || !pids.first)
        return exit;
    Rrun__Exit *own = arena_copy(arena, exit, sizeof *exit);
    Rrun__Evidence *evidence = own->evidence = arena_copy(arena, exit->evidence, sizeof *evidence);
    evidence->crashes = arena_new(arena, Rrun__Crash *, evidence->n_crashes);
    evidence->n_crashes = evidence->more_processes = 0;
    for (size_t i = 0; i < exit->evidence->n_crashes; i++) {
        Rrun__Crash *crash = exit->evidence->crashes[i];
        if (!crash->is_child || !crash->stack || is_in_range(pids, (int)crash->stack->process))
            evidence->crashes[evidence->n_crashes++] = crash;
    }
    return own;
}

/* Has the runner keep a job's files for `rrun repro`, although the job exited with 0. */
static void keep_record(const struct attempts *attempts, const struct outcome *outcome)
{
    Rrun__RecordRequest request = RRUN__RECORD_REQUEST__INIT;
    request.kind = RRUN__RECORD_REQUEST__KIND__KEEP;
    request.job = bytes_of(outcome->job);
    dispatch_tell(attempts->dispatch, outcome->site, &request);
}

void attempts_tell_verdict(const struct attempts *attempts, const struct outcome *outcome,
                           bool has_passed)
{
    Rrun__Verdict verdict = RRUN__VERDICT__INIT;
    verdict.job = bytes_of(outcome->job);
    verdict.passed = has_passed;
    if (outcome->kind == OUTCOME_RAN && outcome->exit->awaits_verdict)
        dispatch_tell(attempts->dispatch, outcome->site, &verdict);
}

void attempt_end(struct attempt *attempt, const struct outcome *outcome,
                 const struct verdict *verdict)
{
    const struct site *site = outcome->site;
    scanner_finish(&attempt->scanner);
    if (outcome_ended_as(outcome, ENDING_PASSED) && status_is_failure(verdict->status))
        keep_record(attempt->attempts, outcome);
    if (!attempt->is_case)
        attempts_tell_verdict(attempt->attempts, outcome, verdict->status == STATUS_PASS);
    if (!attempt->logbook)
        return;
    uint64_t ended_us = attempt->case_ended_us ? attempt->case_ended_us : clock_us();
    uint64_t duration_us = attempt->is_case ? LARGER(ended_us - attempt->started_us, 1)
                           : outcome->exit  ? outcome->exit->duration_us
                                            : 0;
    bool ended_before_job =
        (attempt->case_ended_us && !attempt->scanner.findings.stopped) ||
        (outcome->kind == OUTCOME_RAN &&
         verdict_ignores_exit(attempt->scanner.test, outcome->exit, &attempt->scanner.findings));
    auto_arena struct arena arena = { 0 };
    auto_strings struct strings repro_arguments = { 0 };
    add_repro_arguments(attempt->scanner.test, &repro_arguments);
    logbook_end(attempt->logbook,
                &(struct logbook_end){
                    .status = verdict->status,
                    .reason = *verdict->reason ? verdict->reason : NULL,
                    .host = site ? site->host : NULL,
                    .address = site ? site->address : NULL,
                    .hello = site ? site->hello : NULL,
                    .job = outcome->job,
                    .device = outcome->devices && *outcome->devices ? outcome->devices : NULL,
                    .exit = with_own_crashes(outcome->exit, attempt->scanner.findings.pids, &arena),
                    .notes = outcome->notes,
                    .repro_arguments = &repro_arguments,
                    .in_batch = ended_before_job,
                    .duration_us = duration_us,
                    .started_ms = attempt_started_ms(attempt),
                });
}

void attempt_excuse(struct attempt *attempt, const char *reason)
{
    logbook_revise(attempt->logbook, STATUS_LOST, reason);
}

void attempt_discard(struct attempt *attempt)
{
    if (!attempt)
        return;
    scanner_finish(&attempt->scanner);
    logbook_discard(attempt->logbook);
    free(attempt);
}

void attempts_add_result(const struct attempts *attempts, const struct result *result,
                         struct attempt *const *ended, size_t count)
{
    struct logbooks logbooks = { 0 };
    for (size_t i = 0; i < count; i++) {
        array_push(&logbooks, ended[i]->logbook);
        free(ended[i]);
    }
    if (attempts->results)
        results_add(attempts->results, result, logbooks);
    else
        free(logbooks.items);
}

void attempts_show_open(const struct attempts *attempts, const struct result *result,
                        const struct attempt *ended)
{
    results_show_open(attempts->results, result, ended ? ended->logbook : NULL);
}

static void describe(void *context, struct plan_request *ret, struct arena *arena)
{
    ((struct submission *)context)->handlers->describe(context, ret, arena);
}

static void on_waiting(void *context, const char *host)
{
    const struct submission *submission = context;
    const struct attempts *attempts = submission->attempts;
    if (attempts->results && !attempts->running)
        results_set_activity(attempts->results, "waiting for a turn");
    if (submission->handlers->on_waiting)
        submission->handlers->on_waiting(context, host);
}

static ssize_t write_output(void *context, const void *data, size_t size)
{
    const struct submission *submission = context;
    const struct findings *findings = attempt_findings(submission->attempt);
    bool awaits_match = !findings->timeout_after;
    attempt_write(submission->attempt, LOG_STDOUT, data, size);
    if (awaits_match && findings->timeout_after)
        task_restart_clock(submission->task, submission->test->traits->ctest->timeout_after_ms,
                           "TIMEOUT_AFTER_MATCH");
    return (ssize_t)size;
}

static ssize_t write_errors(void *context, const void *data, size_t size)
{
    attempt_write(((struct submission *)context)->attempt, LOG_STDERR, data, size);
    return (ssize_t)size;
}

static void count_running(struct attempts *attempts, int change)
{
    attempts->running += (size_t)change;
    if (attempts->results) {
        results_set_running(attempts->results, attempts->running);
        results_set_activity(attempts->results, NULL);
    }
}

/* Lets the runner leave out what neither the log nor the verdict needs. A stream that a handler has
 * redirected is needed whole. */
static void allow_gaps(const struct attempt *attempt, struct task_streams *streams)
{
    if (attempt->logbook && streams->errors.write == write_errors)
        streams->errors.excerpt = logbook_excerpt(attempt->logbook, LOG_STDERR);
    const char *prefix = attempt->scanner.lines.prefix;
    if (attempt->logbook && streams->output.write == write_output && prefix) {
        streams->output.excerpt = logbook_excerpt(attempt->logbook, LOG_STDOUT);
        streams->output.excerpt.needed_text = prefix;
    }
}

static void on_running(void *context, const struct site *site, const char *job,
                       struct task_streams *ret)
{
    struct submission *submission = context;
    submission->attempts->shares_devices |= site->device && site->shares > 1;
    submission->attempt = attempt_new(submission->attempts, submission->test);
    ret->output = (struct flow_end){ .fd = -1, .write = write_output, .context = context };
    ret->errors = (struct flow_end){ .fd = -1, .write = write_errors, .context = context };
    ret->written_folder = ret->core_beside = attempt_folder(submission->attempt);
    count_running(submission->attempts, 1);
    if (submission->handlers->on_running)
        submission->handlers->on_running(context, site, job, ret);
    allow_gaps(submission->attempt, ret);
}

static struct attempt *take_attempt(struct submission *submission)
{
    struct attempt *attempt = submission->attempt;
    submission->attempt = NULL;
    if (attempt)
        count_running(submission->attempts, -1);
    return attempt;
}

static bool on_fault(void *context, const struct outcome *outcome)
{
    struct submission *submission = context;
    struct attempt *attempt = take_attempt(submission);
    if (submission->handlers->on_fault)
        return submission->handlers->on_fault(context, attempt, outcome);
    attempt_discard(attempt);
    return true;
}

static void give_notices(const struct submission *submission, const struct outcome *outcome)
{
    struct attempts *attempts = submission->attempts;
    if (outcome->missed_gpu && !attempts->told_of_missed_gpu)
        results_notice(attempts->results, "host", MISSED_GPU_FORMAT, outcome->site->host);
    attempts->told_of_missed_gpu |= outcome->missed_gpu;
    const Rrun__GpuMemory *memory = outcome->exit ? outcome->exit->gpu_memory : NULL;
    if (memory && memory->left_bytes)
        results_notice(attempts->results, "leak",
                       "%s of GPU memory stayed taken on %s/%s after %s was gone",
                       units_show_size(memory->left_bytes).text, outcome->site->host,
                       outcome->devices, submission->test->name);
}

static void on_done(void *context, const struct outcome *outcome)
{
    struct submission *submission = context;
    struct attempt *attempt = take_attempt(submission);
    struct verdict verdict = attempt_judge(attempt, outcome);
    if (outcome->kind == OUTCOME_PIN_CONFLICT && submission->attempts->skips_pin_conflict)
        verdict.status = STATUS_SKIP;
    if (outcome->exit && outcome->exit->compiled_by.len)
        snprintf(submission->attempts->compiled_by, sizeof submission->attempts->compiled_by, "%s",
                 text_of(outcome->exit->compiled_by));
    if (submission->attempts->gives_notices)
        give_notices(submission, outcome);
    submission->task = NULL;
    submission->attempts->tasks--;
    submission->handlers->on_done(context, attempt, outcome, &verdict);
}

void attempts_submit(struct submission *submission, const struct placement *placement,
                     uint64_t expected_ms)
{
    static const struct task_handlers handlers = { describe, on_waiting, on_running, on_fault,
                                                   on_done };
    submission->attempts->tasks++;
    submission->task =
        dispatch_add(submission->attempts->dispatch, placement, expected_ms, &handlers, submission);
    struct results *results = submission->attempts->results;
    if (results)
        task_measure(submission->task, results_expected_gpu_bytes(results, submission->test->name));
}
