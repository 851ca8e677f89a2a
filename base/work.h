/* Work that may take long, done on other threads so that the event loop never waits for it. */
#pragma once

#include <stdbool.h>

typedef void work_function(void *context);

/* A queue of work that runs on up to `thread_count` threads at once, started on first need. With
 * one thread, work runs and is reported in the order in which it was submitted. */
struct workers *workers_new(unsigned thread_count);

/* Calls `run` on a worker's thread, and then `done` on the loop, never from within this function.
 * `done` may be NULL. Until `run` returns, it owns `context`: the loop may touch only what `run`
 * does not. Work cannot be withdrawn, so an owner that leaves early marks the context, and `done`
 * frees it. Only the loop's thread may submit. */
void work_submit(struct workers *workers, work_function *run, work_function *done, void *context);

/* Has a thread ready, for work that is likely to come and that somebody will wait for. */
void workers_prepare(struct workers *workers);

/* Whether all submitted work has been reported. */
bool workers_are_idle(const struct workers *workers);

/* Waits for all work and calls each `done`, which may submit more. Not for a running loop. */
void workers_finish(struct workers *workers);

/* Finishes first. Takes NULL. */
void workers_free(struct workers *workers);
