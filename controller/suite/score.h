/* What a run's results add up to: when failures end it early, and which rules would expect them. */
#pragma once

#include "controller/results/results.h"
#include "controller/suite/expect/baseline.h"

/* The caller sets the first two, and zeroes the rest. */
struct score {
    size_t max_failures;    /* 0 is no limit */
    const char *rules_path; /* of --write-expect, or NULL */
    size_t failures, lost, skipped;
    struct baseline baseline;
};

/* `site` is where the test last ran, or NULL. What these point to must last until the rules are
 * written. */
void score_add(struct score *score, const struct result *result, const struct cell *cell,
               const struct site *site);
/* Whether the run is to stop, if that many failures came on top of those that it has. */
bool score_is_too_bad(const struct score *score, size_t more_failures);
/* Gives false, with a notice, if rules were asked for and are not written. */
bool score_write_rules(struct score *score, bool was_stopped, struct results *results);
void score_clear(struct score *score);
