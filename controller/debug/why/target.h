/* The failures that are looked into, and how they are chosen from a stored run. */
#pragma once

#include "controller/attempt/rerunnable.h"
#include "controller/results/store/runs.h"

struct why_target {
    const char *test, *job, *host;
    const char *run;    /* its id; NULL if only the job is known */
    json_t *vary;       /* NULL if only the job is known */
    enum status status; /* STATUS_LOST if only the record can tell */
    double started_s, duration_s;
    bool fails_run;
    struct strings alike;          /* other tests that crashed in the same frames */
    const struct rerunnable *live; /* NULL if it is run from its record */
};

struct why_targets {
    ARRAY(struct why_target) list;
    json_t *addresses; /* of the run's hosts, by their names; may be NULL */
    struct arena arena;
};

/* Adds one of each group of the run's tests that failed alike, in the order to look into them.
 * `wanted` may be NULL, or a name or a glob; then any attempt that did not count is taken too. */
int why_targets_read(struct why_targets *targets, const struct run *run, const char *wanted,
                     struct error *err);
/* For the run that has just ended. Leaves out a flaky test that a rule expects, which is no news.
 */
void why_targets_match_live(struct why_targets *targets, const struct rerunnables *failures);
void why_targets_clear(struct why_targets *targets);
#define auto_why_targets __attribute__((cleanup(why_targets_clear)))

/* Whether the status is that of a test that ran and went wrong. */
bool status_can_be_explained(enum status status);
