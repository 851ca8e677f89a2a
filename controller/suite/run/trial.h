/* One test in one cell and repeat, from its start through all its attempts to its one verdict. */
#pragma once

#include "controller/attempt/matrix.h"
#include "controller/attempt/verdict.h"
#include "controller/results/results.h"

struct suite;

/* It is small, since a whole suite's wait at once. It frees itself when it has its verdict. */
struct trial {
    struct suite *suite;
    const struct test *test;
    const struct cell *cell;
    struct step *step;           /* if the test has links */
    struct trial_past *past;     /* once there was an attempt */
    struct task *task;           /* with the dispatcher, unless it is in a batch */
    struct execution *execution; /* while it runs in a process of its own */
    /* If set, the trial only shows whether this device works, and has no result. */
    const struct site *examines;
    unsigned repeat;

    bool asked_for_xml;
    bool left; /* skipped only because the run stopped */
};

struct trials {
    struct trial **items;
    size_t count, capacity;
};

struct trial *trial_new(struct suite *suite, const struct test *test, const struct cell *cell,
                        unsigned repeat);
/* Gives the verdict if it needs no run, and then returns false. */
bool trial_prepare(struct trial *trial);

/* test_placement(), narrowed by what earlier attempts showed. */
struct placement trial_placement(const struct trial *trial, struct arena *arena);

/* All of an attempt's end that an outcome gives. */
struct logbook_end attempt_end_of(const struct outcome *outcome, const struct verdict *verdict);

/* What became of a try. Each of these takes `attempt` over, and may free the trial. */

/* It ran, and ended as `end` says. */
void trial_ran(struct trial *trial, struct logbook *attempt, const struct logbook_end *end,
               const struct site *site);
/* The dispatcher gave no run. `attempt` is NULL unless one had begun. */
void trial_did_not_run(struct trial *trial, struct logbook *attempt, const struct outcome *outcome);
/* The runner failed, and the dispatcher tries again. */
void trial_keep_lost_attempt(struct trial *trial, struct logbook *attempt,
                             const struct outcome *outcome);
/* It failed in a batch, which may be the cause, so it gets a process of its own. The attempt
 * counts against the test unless its status is STATUS_LOST. */
void trial_leave_batch(struct trial *trial, struct logbook *attempt, const struct logbook_end *end,
                       const struct site *site);

/* The two ends of a failure that was held back while its device was in doubt. */
void trial_blame_test(struct trial *trial);
void trial_blame_device(struct trial *trial);
/* Goes on with a failure that was held while others ran on its device. */
void trial_judge_neighbour(struct trial *trial, bool is_victim);
/* The end of a test that timed out on a shared device, and then passed alone. */
void trial_judge_suspect(struct trial *trial, bool is_victim);

/* Ends a trial that has no result of its own: a binary that was listed, or a witness. */
void trial_drop(struct trial *trial);
