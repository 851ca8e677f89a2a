/* The waiting tasks. Those that may run in the same places share a lane, so that a runner looks at
 * each lane once instead of at each task. A lane is a heap, longest first. */
#pragma once

#include "controller/dispatch/fit.h"
#include "controller/dispatch/settings.h"

/* A task's part in the queue. Others only read it. */
struct queue_entry {
    struct lane *lane; /* the one that it is in, or was last */
    uint64_t expected_ms, order;
    uint32_t place; /* in its lane's heap */
    bool is_queued;
};

/* The settings must outlive it. Lanes live as long as the queue. */
struct queue *queue_new(const struct pool_settings *pool, size_t runner_count);
void queue_free(struct queue *queue);

struct lane *queue_lane_for(struct queue *queue, const struct placement *placement);
/* The lane less one runner, for tasks that it failed or refused. */
struct lane *lane_without(struct lane *lane, size_t runner_index, bool may_return);
/* For tasks that were running on a runner when it was lost. */
struct lane *lane_of_suspects(struct lane *lane);
/* Walks the lanes that hold tasks, from and to NULL. */
struct lane *queue_next_lane(const struct queue *queue, const struct lane *after);

/* With the call's own requirements added. */
const struct placement *lane_placement(const struct lane *lane);
bool lane_has_suspects(const struct lane *lane);
/* A task takes its placement's quota when it is sent, and returns it when its job has ended. The
 * last gives whether tasks may have been waiting for that. */
bool lane_is_over_quota(const struct lane *lane);
void lane_take_quota(struct lane *lane);
bool lane_return_quota(struct lane *lane);
struct fit lane_fit(struct lane *lane, const struct standing *runner);
/* NULL if it is empty. */
struct queue_entry *lane_first(const struct lane *lane);
/* Moves its tasks back to where they may use the excluded runner. Gives false if they may not. */
bool lane_return(struct lane *lane);

void lane_add_new(struct lane *lane, struct queue_entry *entry, uint64_t expected_ms);
/* For an entry that has been queued before, and keeps its rank. */
void lane_add(struct lane *lane, struct queue_entry *entry);
/* Does nothing if it is not queued. */
void queue_remove(struct queue_entry *entry);
bool queue_goes_before(const struct queue_entry *a, const struct queue_entry *b);
