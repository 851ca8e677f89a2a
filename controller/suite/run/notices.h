/* What a suite says of its run as a whole, which no one test's result would show. */
#pragma once

#include "controller/suite/blame/events.h"
#include "controller/suite/run/coverage.h"

/* The caller sets the first, zeroes the rest, and adds to the next two. */
struct run_notices {
    struct results *results;
    struct coverage coverage;
    size_t pin_conflicts;

    size_t shortages;
    struct buffer first_shortages; /* a line for each */
};

/* For BLAME_BAN and BLAME_DOUBT. It is said at once. */
void run_notices_tell_of_device(const struct run_notices *notices,
                                const struct blame_action *action);
/* For a test that passed after a failure which was put down to a lack of GPU memory. Gives the
 * reason for its result. */
char *run_notices_add_shortage(struct run_notices *notices, const struct past *past) NEVER_NULL;
/* Says what was gathered. */
void run_notices_report(struct run_notices *notices);
void run_notices_clear(struct run_notices *notices);
