/* An attempt is one job of one test, with its logs and its verdict. This is the one place where a
 * job's output is stored and scanned and its end is judged. What follows from a verdict, such as a
 * retry or a count, is the policy of whoever submitted the test.
 *
 *     attempts_submit    describe, on_running, [on_fault, and all of that again], on_done
 *     attempt_end        then attempts_add_result, or attempt_discard at any time
 */
#pragma once

#include "controller/attempt/verdict.h"
#include "controller/dispatch/dispatch.h"
#include "controller/results/results.h"
#include "proto/ending.h"

/* What all attempts of one call share. The caller sets the first three. */
struct attempts {
    struct dispatch *dispatch;
    struct results *results; /* if NULL, output is neither stored nor scanned */
    bool skips_pin_conflict; /* which is otherwise STATUS_NOT_RUN */
    size_t tasks, running;   /* submitted and not yet done, and those of them that run */
    char compiled_by[32];    /* a GPU stack whose kernels --jit-cache would have kept, or "" */
    bool gives_notices; /* of leaks and of hosts with no GPU; a suite shows no notes of a pass */
    bool told_of_missed_gpu;
    bool shares_devices; /* some job has run on a device with several shares */
};

/* A test on its way through the dispatcher. The caller sets the first three, and makes this the
 * first member of a struct of its own, whose address the handlers then get. */
struct submission {
    struct attempts *attempts;
    const struct attempt_handlers *handlers;
    const struct test *test;
    struct task *task;       /* until on_done */
    struct attempt *attempt; /* while a job runs */
};

/* As task_handlers. Only the first and the last are needed. */
struct attempt_handlers {
    void (*describe)(void *context, struct plan_request *ret, struct arena *arena);
    void (*on_waiting)(void *context, const char *host);
    /* `streams` lead to the submission's attempt. Whoever redirects one calls attempt_write(). */
    void (*on_running)(void *context, const struct site *site, const char *job,
                       struct task_streams *streams);
    /* These two take over `attempt`, which is NULL if no job had begun to run. Without on_fault,
     * the attempt is discarded and the task is tried again. on_done may free the submission, or
     * submit it again. */
    bool (*on_fault)(void *context, struct attempt *attempt, const struct outcome *outcome);
    void (*on_done)(void *context, struct attempt *attempt, const struct outcome *outcome,
                    const struct verdict *verdict);
};

/* As dispatch_add(). */
void attempts_submit(struct submission *submission, const struct placement *placement,
                     uint64_t expected_ms);
/* As results_add(), with the result's attempts, which must have ended. Frees them. */
void attempts_add_result(const struct attempts *attempts, const struct result *result,
                         struct attempt *const *ended, size_t count);
/* As results_show_open(). `ended` may be NULL. */
void attempts_show_open(const struct attempts *attempts, const struct result *result,
                        const struct attempt *ended);

/* For a job that never ran, if its result is to say where that was. */
struct attempt *attempt_new(const struct attempts *attempts, const struct test *test);
/* Stores output, and scans it if it is stdout. */
void attempt_write(struct attempt *attempt, enum log_stream stream, const void *data, size_t size);
const struct findings *attempt_findings(const struct attempt *attempt);
/* Whether its stderr ends with the dynamic loader's line for a library that is too old. Takes NULL.
 */
bool attempt_lacks_version(const struct attempt *attempt);
/* Whether it printed that GPU memory ran out. Only looked for where devices are shared. */
bool attempt_names_shortage(const struct attempt *attempt);
/* As logbook_folder(). */
const char *attempt_folder(const struct attempt *attempt);
/* By clock_ms(). */
uint64_t attempt_started_ms(const struct attempt *attempt);

/* For one case among several in a job, from the mark that begins it. Its log starts with
 * `prelude`, and attempt_write() only stores. */
struct attempt *attempt_new_case(const struct attempts *attempts, const struct test *test,
                                 const struct buffer *prelude);
/* Gives whether that mark ended the case. MARK_RUN_STOPPED gives it the job's evidence. */
bool attempt_add_mark(struct attempt *attempt, const struct mark *mark);

/* Whether the job ran, and ended in that way. */
bool outcome_ended_as(const struct outcome *outcome, enum ending_kind kind);
/* The verdict that on_done gets. `attempt` may be NULL unless the job ran. */
struct verdict attempt_judge(struct attempt *attempt, const struct outcome *outcome);
/* Writes down how it ended. If it failed although its job exited with 0, the runner is told to keep
 * the job's record. */
void attempt_end(struct attempt *attempt, const struct outcome *outcome,
                 const struct verdict *verdict);
/* Tells a runner whether to keep the kernels that the job compiled. attempt_end() does so, but for
 * a case among several. */
void attempts_tell_verdict(const struct attempts *attempts, const struct outcome *outcome,
                           bool has_passed);
/* Changes an ended attempt to STATUS_LOST, which keeps it from counting against the test. */
void attempt_excuse(struct attempt *attempt, const char *reason);
/* Frees an attempt that will be in no result, ended or not, and removes its logs. Takes NULL. */
void attempt_discard(struct attempt *attempt);
