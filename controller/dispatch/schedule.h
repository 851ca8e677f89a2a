/* Which task goes to which runner. Each runner is given twice what it can run, so that it never
 * waits for a round trip, and one that runs dry takes back what waits at another. */
#pragma once

#include "controller/dispatch/tasks.h"

/* `jobs_max` is -j, or 0. The rest must outlive it. */
struct scheduler *scheduler_new(struct queue *queue, struct tasks *tasks,
                                const struct runners *runners, const struct dispatch_policy *policy,
                                size_t jobs_max);
void scheduler_free(struct scheduler *scheduler);

/* Only runners that were marked since they last had their fill are looked at. */
void scheduler_mark(struct scheduler *scheduler, size_t runner_index);
void scheduler_mark_all(struct scheduler *scheduler);
/* If the policy probes: plans the tasks that are next, whether or not any runner is there. */
void scheduler_plan_ahead(struct scheduler *scheduler);
void scheduler_fill(struct scheduler *scheduler);
