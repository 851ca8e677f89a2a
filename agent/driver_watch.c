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

static void on_timer(void *context)
{
    struct driver_watch *watch = context;
    /* An idle agent sleeps, until a connection sets the timer off again. */
    if (connections_are_none(watch->connections))
        return;
    if (workers_are_idle(watch->lane))
        work_submit(watch->lane, look, on_looked, watch);
    watch_after(&watch->timer, LOOK_EVERY_MS);
}

void driver_watch_start(struct driver_watch *watch, struct installed_drivers *drivers,
                        struct connections *connections)
{
    *watch = (struct driver_watch){ drivers, connections, installed_last(drivers), workers_new(1) };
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
}
