/* A trial is one test in one cell and repeat. It keeps its attempts, tells blame of each, and does
 * what blame answers, until it has its one result. It starts no job: those that are to run again
 * wait for trials_take_due(). */
#pragma once

#include "controller/attempt/attempt.h"
#include "controller/suite/run/notices.h"
#include "controller/suite/run/request.h"
#include "controller/suite/run/unshown.h"

/* It is small, since a whole suite's wait at once. It frees itself when it has its result. */
struct trial {
    struct submission submission; /* submitted only if it has a job to itself */
    const struct cell *cell;
    struct step *step;          /* if the test has links */
    struct trial_attempts *had; /* once there was an attempt, or if it is a witness */
    unsigned repeat;
    bool asked_for_report;
    bool failed_unseen; /* the attempt before this one failed, and showed no case */
    bool is_unwatched;  /* see trial_doubts_pass() */
};

struct trial_list {
    struct trial **items;
    size_t count, capacity;
};

struct trial_settings {
    const struct request_settings *requests;
    const struct pool_settings *pool;
    unsigned retries;
    bool fail_on_flaky;
    struct rerunnables *failures; /* NULL unless they are to be explained */
    bool may_move;                /* a test need not stay on the device where it failed */

    /* The trial is about to be freed. `site` is where it last ran, or NULL. */
    void (*on_result)(void *context, const struct trial *trial, const struct result *result,
                      const struct site *site);
    bool (*stops_at_next_failure)(void *context);
    /* A task has ended, so something else may be able to start. */
    void (*on_progress)(void *context);
    void *context;
};

/* All the trials of a run. */
struct trials {
    struct attempts attempts;
    struct trial_settings settings;
    struct strings quiet_sources; /* whose marks do not say how a case ended */
    char *stopped;                /* why the run ends early, or NULL */

    /* The rest is private. */
    bool stopped_by_failures;
    struct blame *blame;
    struct trial_list due;
    size_t first_due;
    struct run_notices notices;
    struct unshown unshown;
};

void trials_init(struct trials *trials, struct attempts attempts,
                 const struct trial_settings *settings);
/* The next trial that is to run again, or to run as a witness, or NULL. */
struct trial *trials_take_due(struct trials *trials);
/* Whether any trial has a task, or is held back by blame. */
bool trials_are_busy(const struct trials *trials);
/* If no task is left, goes on with some that are held back. Gives whether it did. */
bool trials_resolve(struct trials *trials);
/* Failures that blame holds back until other tests have ended, which may take long. */
size_t trials_count_waiting_failures(const struct trials *trials);
/* Lets those count against their tests. */
void trials_stop_waiting(struct trials *trials);
/* Ends every task, unless that was done before. Tests that failures cut off are skips, and not
 * lost. */
void trials_stop(struct trials *trials, const char *reason, bool by_failures);
/* Whether any test was skipped because no device has what it needs. */
bool trials_have_holes(const struct trials *trials);
/* Gives the notices that only the end of the run can. */
void trials_report(struct trials *trials);
void trials_clear(struct trials *trials);

/* Every job of the run is told of, before and after it runs, since it may hang its neighbours. */
void trials_on_job_began(const struct submission *submission, const struct site *site);
void trials_on_job_ended(const struct submission *submission, bool hung);
/* For a submission whose `attempts` are the trials'. */
struct trials *trials_of(const struct submission *submission);

struct trial *trial_new(struct trials *trials, const struct test *test, const struct cell *cell,
                        unsigned repeat);
/* Gives the result if it needs no run, and then returns false. */
bool trial_prepare(struct trial *trial);
/* request_placement(), narrowed by what earlier attempts showed. */
struct placement trial_placement(const struct trial *trial, struct arena *arena);
/* Whether others wait for what it finds. */
bool trial_is_urgent(const struct trial *trial);
/* Whether its last attempt failed as its framework expects. */
bool trial_expected_itself(const struct trial *trial);
/* Its case has failed, in a batch that goes on. Gives whether that failure would stop the run. */
bool trial_fails_in_batch(struct trial *trial, const struct site *site);

/* A breakpoint that the runner skipped may have been the test's own. Gives whether a pass in that
 * job must be run again, which is then with no tracer. */
bool trial_doubts_pass(struct trial *trial, const struct outcome *outcome);

/* What became of a job. Each of these takes `attempt` over, and may free the trial. */

/* It ran. */
void trial_ran(struct trial *trial, struct attempt *attempt, const struct outcome *outcome,
               const struct verdict *verdict);
/* It failed in a batch, which may be the cause, so it gets a process of its own. The attempt
 * counts against the test unless its status is STATUS_LOST. */
void trial_leave_batch(struct trial *trial, struct attempt *attempt, const struct outcome *outcome,
                       const struct verdict *verdict);
/* The dispatcher gave no run. `attempt` is NULL unless one had begun. */
void trial_did_not_run(struct trial *trial, struct attempt *attempt, const struct outcome *outcome);
/* The runner failed, and the dispatcher tries again. This one never frees the trial. */
void trial_keep_lost_attempt(struct trial *trial, struct attempt *attempt,
                             const struct outcome *outcome);
/* Ends a trial that has no result of its own, such as a source that was listed. */
void trial_drop(struct trial *trial);
