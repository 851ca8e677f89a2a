#include "base/loop.h"

#include "base/log.h"

#include <event2/event.h>
#include <stdlib.h>
#include <unistd.h>

static struct event_base *current;

static void ignore_log(int severity, const char *message)
{
    (void)severity, (void)message;
}

static struct event_base *loop_base(void)
{
    if (current)
        return current;
    event_set_log_callback(ignore_log);
    struct event_config *config = event_config_new();
    if (config && event_config_require_features(config, EV_FEATURE_ET) == 0 &&
        event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV |
                                          EVENT_BASE_FLAG_NO_CACHE_TIME) == 0)
        current = event_base_new_with_config(config);
    if (!current) {
        say("cannot make an event loop; this process may be out of descriptors");
        _exit(125);
    }
    event_config_free(config);
    return current;
}

static void dispatch(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct watch *watch = context;
    watch->armed = watch->repeats;
    watch->callback(watch->context);
}

static void watch_init(struct watch *watch, int fd, short what, loop_callback *callback,
                       void *context)
{
    *watch = (struct watch){ .callback = callback, .context = context, .repeats = what != 0 };
    watch->event = event_new(loop_base(), fd, what, dispatch, watch);
    if (!watch->event) {
        say("out of memory");
        _exit(125);
    }
}

void watch_init_timer(struct watch *watch, loop_callback *callback, void *context)
{
    watch_init(watch, -1, 0, callback, context);
}

void watch_init_read(struct watch *watch, int fd, loop_callback *callback, void *context)
{
    watch_init(watch, fd, EV_READ | EV_PERSIST, callback, context);
}

void watch_init_write(struct watch *watch, int fd, loop_callback *callback, void *context)
{
    watch_init(watch, fd, EV_WRITE | EV_PERSIST, callback, context);
}

void watch_init_event(struct watch *watch, int fd, loop_callback *callback, void *context)
{
    watch_init(watch, fd, EV_READ | EV_ET | EV_PERSIST, callback, context);
}

void watch_signal(struct watch *watch, int signal_number, loop_callback *callback, void *context)
{
    watch_init(watch, signal_number, EV_SIGNAL | EV_PERSIST, callback, context);
    watch_start(watch);
}

bool watch_start(struct watch *watch)
{
    if (!watch->armed)
        watch->armed = event_add(watch->event, NULL) == 0;
    return watch->armed;
}

void watch_after(struct watch *watch, uint64_t ms)
{
    struct timeval delay = { (time_t)(ms / 1000), (suseconds_t)(ms % 1000 * 1000) };
    watch->armed = event_add(watch->event, &delay) == 0;
}

void watch_soon(struct watch *watch)
{
    watch->armed = true;
    event_active(watch->event, EV_TIMEOUT, 1);
}

void watch_stop(struct watch *watch)
{
    if (watch->armed)
        event_del(watch->event);
    watch->armed = false;
}

void watch_clear(struct watch *watch)
{
    if (watch->event)
        event_free(watch->event);
    *watch = (struct watch){ 0 };
}

void loop_run(void)
{
    loop_mark_here(true);
    event_base_loop(loop_base(), EVLOOP_NO_EXIT_ON_EMPTY);
    loop_mark_here(false);
}

void loop_quit(void)
{
    /* Unlike event_base_loopbreak(), this also works if the loop has not started yet. */
    event_base_loopexit(loop_base(), NULL);
}

void loop_free(void)
{
    if (current)
        event_base_free(current);
    current = NULL;
}
