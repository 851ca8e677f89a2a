/* Whose doing a failure is: the test's, its device's or a neighbour's, and so whether the test runs
 * again. It is a pure function from events to actions: it reads no clock, calls nobody, and changes
 * only its own state and the `past` of the trials that it is told of.
 *
 * A runner that fails is not its business: the dispatcher then tries again by itself. */
#pragma once

#include "controller/suite/blame/events.h"

/* `retries` is how often a failed test may run again. */
struct blame *blame_new(unsigned retries);
/* Adds what is to be done, in order. An event with a `past` gives at least one action for it. */
void blame_step(struct blame *blame, const struct blame_event *event, struct blame_actions *out);
/* Whether a trial waits for BLAME_IDLE, if nothing else comes first. */
bool blame_holds_any(const struct blame *blame);
/* How many failures BLAME_HURRY would let go. */
size_t blame_count_waiting(const struct blame *blame);
void blame_free(struct blame *blame);
