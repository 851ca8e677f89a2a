/* When one test hangs a shared device, a neighbour may be the first to time out. A test that timed
 * out in company and then passed alone is held until it is known whether that was so. */
#pragma once

#include "controller/dispatch/site.h"

struct trial;

/* An attempt's time on a device, by clock_ms(). */
struct stay {
    const struct site *site;
    uint64_t from_ms, to_ms;
};

struct suspect {
    struct trial *trial;
    struct stay stay;
};

struct hangs {
    ARRAY(struct stay) proven;
    ARRAY(struct suspect) held;
};

/* The stay is of a test that hangs by itself. */
void hangs_add(struct hangs *hangs, struct stay stay);
/* Calls trial_judge_suspect() later. */
void hangs_hold(struct hangs *hangs, struct trial *trial, struct stay stay);
/* For when no task is left: judges one held trial. False if none is held. */
bool hangs_resolve(struct hangs *hangs);
void hangs_clear(struct hangs *hangs);
