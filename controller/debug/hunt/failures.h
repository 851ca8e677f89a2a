/* The kinds of failure that a hunt has seen, with a job to look at for each and one that passed. */
#pragma once

#include "controller/dispatch/dispatch.h"

struct failure_kind {
    const char *what;
    unsigned count;
    const char *job, *repro; /* the first one's JOB@HOST and repro line; NULL if it has no record */
};

struct failures {
    ARRAY(struct failure_kind) kinds;
    const char *passing_job;
    struct arena arena;
};

/* These two are for jobs that ran. */
void failures_add(struct failures *failures, const struct outcome *outcome, const char *reason);
void failures_add_pass(struct failures *failures, const struct outcome *outcome);
/* With `offers_diff`, it ends with the command that compares a pass with a failure. */
void failures_render(const struct failures *failures, bool offers_diff, struct buffer *out);
void failures_clear(struct failures *failures);
