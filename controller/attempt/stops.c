#include "controller/attempt/stops.h"

#include "base/units.h"

#include <signal.h>

enum {
    /* `timeout` and CI runners signal a process and then its group. */
    REPEATED_SIGNAL_MS = 1000
};

static void stop_catching_signals(void *context)
{
    struct stops *stops = context;
    watch_clear(&stops->interrupt);
    watch_clear(&stops->terminate);
}

static void stop_by_signal(struct stops *stops, const char *reason)
{
    if (!stops->grace.armed)
        watch_after(&stops->grace, REPEATED_SIGNAL_MS);
    stops->on_stop(stops->context, reason);
}

static void on_interrupt(void *context)
{
    stop_by_signal(context, "the run was ended by SIGINT");
}

static void on_terminate(void *context)
{
    stop_by_signal(context, "the run was ended by SIGTERM");
}

static void on_time_limit(void *context)
{
    struct stops *stops = context;
    auto_free char *reason = xformat("the run reached its --time-limit of %s",
                                     units_show_time(stops->time_limit_ms).text);
    stops->on_stop(stops->context, reason);
}

void stops_start(struct stops *stops)
{
    watch_signal(&stops->interrupt, SIGINT, on_interrupt, stops);
    watch_signal(&stops->terminate, SIGTERM, on_terminate, stops);
    watch_init_timer(&stops->grace, stop_catching_signals, stops);
    watch_init_timer(&stops->time_limit, on_time_limit, stops);
    if (stops->time_limit_ms)
        watch_after(&stops->time_limit, stops->time_limit_ms);
}

void stops_clear(struct stops *stops)
{
    stop_catching_signals(stops);
    watch_clear(&stops->grace);
    watch_clear(&stops->time_limit);
}
