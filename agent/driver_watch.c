#include "agent/driver_watch.h"

#include "base/work.h"

enum {
    LOOK_EVERY_MS = 1000
};

static void look(void *context)
{
    (void)installed_now(((struct driver_watch *)context)->drivers);
}

static void on_looked(void *context)
{
    struct driver_watch *watch = context;
    const struct driver_versions *versions = installed_last(watch->drivers);
    if (watch->connections && versions != watch->told)
        connections_say_hello(watch->connections);
    watch->told = versions;
}

/* A reset fails while NVML has its GPU open, and a device that is quarantined already must stay so
 * until it has passed its check. */
static void consider_recheck(struct recheck *recheck, const struct policy *policy)
{
    device_set quarantined = 0;
    for (unsigned i = 0; i < policy->health.count; i++) {
        if (policy->health.devices[i].step == HEALTH_RESET &&
            health_is_checking(&policy->health, i))
            return;
        if (holds_find(&policy->outages.holds, RRUN__OUTAGE__KIND__QUARANTINED, (int)i))
            quarantined |= device_set_of(i);
    }
    const uint64_t *counts = policy->ending_counts;
    recheck_consider(recheck, counts[ENDING_FAILED] + counts[ENDING_CRASHED], quarantined);
}

static void on_timer(void *context)
{
    struct driver_watch *watch = context;
    /* An idle agent sleeps, until a connection sets the timer off again. */
    if (connections_are_none(watch->connections))
        return;
    if (workers_are_idle(watch->lane))
        work_submit(watch->lane, look, on_looked, watch);
    consider_recheck(watch->recheck, watch->connections->runner->policy);
    watch_after(&watch->timer, LOOK_EVERY_MS);
}

void driver_watch_start(struct driver_watch *watch, struct installed_drivers *drivers,
                        struct connections *connections, struct recheck *recheck)
{
    *watch = (struct driver_watch){ drivers, connections, installed_last(drivers), workers_new(1),
                                    recheck };
    watch_init_timer(&watch->timer, on_timer, watch);
    connections->on_added = &watch->timer;
}

void driver_watch_stop(struct driver_watch *watch)
{
    watch_clear(&watch->timer);
    if (watch->connections)
        watch->connections->on_added = NULL;
    watch->connections = NULL;
    workers_free(watch->lane);
    recheck_free(watch->recheck);
}
