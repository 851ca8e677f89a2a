#include "controller/results/backlog.h"

#include "base/loop.h"

static void keep_place(void *context)
{
    (void)context;
}

void backlog_add(struct workers *lane, work_function *slow, work_function *then, void *context)
{
    if (loop_is_here() && (slow || !workers_are_idle(lane))) {
        work_submit(lane, slow ? slow : keep_place, then, context);
        return;
    }
    workers_finish(lane);
    if (slow)
        slow(context);
    if (then)
        then(context);
}
