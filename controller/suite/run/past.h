/* A trial's attempts so far, which trial.c and blame.c share. */
#pragma once

#include "controller/suite/suite.h"

/* An attempt that ran. */
struct sitting {
    const struct site *site; /* NULL if there was none */
    enum status status;
    size_t number; /* among all attempts, from 1 */
};

struct trial_past {
    struct logbooks attempts;
    struct sitting last;
    struct sitting counted; /* the last failure that counts against the test */
    unsigned failures, retries;
    bool alone;         /* further attempts get a device to themselves */
    bool suspect;       /* it timed out while it shared one */
    struct stay shared; /* of its last failure that was not alone */
};

/* Why the test is expected to be so where it last ran, or NULL. */
const char *trial_find_rule(const struct trial *trial, enum rule_verb verb);
/* Ends the attempt, and adds it to the past. */
struct trial_past *trial_keep(struct trial *trial, struct logbook *attempt,
                              const struct logbook_end *end);

/* Each of these frees the trial. With no `reason`, the last attempt's is shown. */
void trial_settle(struct trial *trial, enum status status, const char *reason);
void trial_settle_as(struct trial *trial, struct verdict verdict);
/* A failure stands if no later attempt gives a better answer. False if there was none. */
bool trial_settle_by_earlier_failure(struct trial *trial);
/* Ends a witness. `attempt` may be NULL. */
void trial_testify(struct trial *trial, struct logbook *attempt, enum status status);
