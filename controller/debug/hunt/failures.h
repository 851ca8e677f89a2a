/* The kinds of failure that a hunt has seen, with a job to look at for each and one that passed. */
#pragma once

#include "controller/debug/example.h"

struct failure_kind {
    const char *what;
    unsigned count;
    struct example first;
};

struct failures {
    ARRAY(struct failure_kind) kinds;
    unsigned disturbed; /* how many came while another job hung the device */
    struct example pass;
    struct arena arena;
};

/* For a job that ran. */
void failures_add(struct failures *failures, const struct outcome *outcome, const char *reason);
/* With `offers_diff`, it ends with the command that compares a pass with a failure. */
void failures_render(const struct failures *failures, bool offers_diff, struct buffer *out);
void failures_clear(struct failures *failures);
