/* One test that hangs a shared device makes its neighbours fail, often long before its own time is
 * up. So the neighbours' verdicts are held until it is known whether that was so. */
#pragma once

#include "controller/model/site.h"

#include <sys/queue.h>

struct trial;

/* An attempt's time on a device, by clock_ms(). */
struct stay {
    const struct site *site;
    uint64_t from_ms, to_ms;
};

/* A process of this run that is on a device now. */
struct occupant {
    const struct site *site;
    uint64_t number;
    LIST_ENTRY(occupant) in_hangs;
};

struct hangs {
    LIST_HEAD(, occupant) occupants;
    uint64_t last_number;
    ARRAY(struct neighbour) neighbours;
    ARRAY(struct stay) proven;
    ARRAY(struct suspect) suspects;
};

void hangs_enter(struct hangs *hangs, struct occupant *occupant, const struct site *site);
void hangs_leave(struct hangs *hangs, struct occupant *occupant, bool hung);
/* Holds a failed trial while any that shared its device still runs, to call
 * trial_judge_neighbour() then. False if none does. */
bool hangs_hold_neighbour(struct hangs *hangs, struct trial *trial, const struct site *site);

/* The stay is of a test that hangs by itself. */
void hangs_prove(struct hangs *hangs, struct stay stay);
/* Holds a trial that timed out in company and passed alone, to call trial_judge_suspect() later. */
void hangs_hold_suspect(struct hangs *hangs, struct trial *trial, struct stay stay);
/* For when no task is left: judges one suspect. False if none is held. */
bool hangs_resolve(struct hangs *hangs);
void hangs_clear(struct hangs *hangs);
