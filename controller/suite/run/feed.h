/* Hands one source's batches to processes that ask for them, so that a costly start, such as
 * Python's imports, is paid for once on each slot. The first processes start while the source is
 * still being listed. When a case ends its process, the others take over what it had left. */
#pragma once

#include "controller/suite/run/trial.h"

/* `test` is the source or any of its cases. The feed frees itself after feed_fill() or
 * feed_abandon(), when its last process has ended. */
struct feed *feed_new(struct trials *trials, const struct test *test, const struct cell *cell);
/* Starts processes that wait for feed_fill(). They hold shares, so the listing must be running. */
void feed_warm_up(struct feed *feed, size_t processes);
/* Takes the lists over, but not the array of them. Their trials are prepared, and have the
 * placement of the feed's test. */
void feed_fill(struct feed *feed, const struct trial_list *batches, size_t count, size_t processes,
               uint64_t start_ms);
void feed_abandon(struct feed *feed);
