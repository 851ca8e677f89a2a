/* Ends the tasks that no runner can take, once there is no more reason to wait for one. */
#pragma once

#include "controller/dispatch/tasks.h"

/* `devices` is --device. Gives when to look again, by clock_ms(): 0 if it has moved tasks
 * to where a runner may take them, and UINT64_MAX for never. */
uint64_t stranded_review(struct queue *queue, struct tasks *tasks, const struct runners *runners,
                         const struct strings *devices);
