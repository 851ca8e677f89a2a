/* One test that hangs a shared device makes its neighbours fail, often long before its own time is
 * up. So the neighbours' verdicts are held until it is known whether that was so. */
#pragma once

#include "controller/suite/blame/events.h"

struct hangs {
    ARRAY(struct occupant) occupants; /* the run's jobs that are on a device now */
    uint64_t last_number;
    ARRAY(struct neighbour) neighbours;
    ARRAY(struct device_time) proven;
    ARRAY(struct past *) suspects;
};

void hangs_enter(struct hangs *hangs, const void *job, const struct site *site);
/* Releases the failures for which this was the last job to wait for, or all beside it if it hung.
 */
void hangs_leave(struct hangs *hangs, const void *job, bool hung, struct releases *out);
/* Holds a trial that has just failed while any job that shared its device still runs. False if
 * none does. */
bool hangs_hold_neighbour(struct hangs *hangs, struct past *past);
void hangs_release_neighbours(struct hangs *hangs, struct releases *out);

/* A test that hangs by itself was on the device then. */
void hangs_prove(struct hangs *hangs, struct device_time time);
/* Holds a trial that timed out in company and passed alone. */
void hangs_hold_suspect(struct hangs *hangs, struct past *past);
bool hangs_has_suspects(const struct hangs *hangs);
/* For when no task is left: releases one suspect. Its `past` is NULL if none is held. */
struct release hangs_resolve(struct hangs *hangs);
void hangs_clear(struct hangs *hangs);
