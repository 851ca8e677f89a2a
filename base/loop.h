/* The process's one event loop, on libevent: timers, descriptors and signals. */
#pragma once

#include "base/loop_guard.h"
#include "base/memory.h"

typedef void loop_callback(void *context);

/* A zeroed watch is idle, and may be stopped or cleared. A callback may clear its own watch. */
struct watch {
    struct event *event;
    loop_callback *callback;
    void *context;
    bool armed, repeats;
};

void watch_init_timer(struct watch *watch, loop_callback *callback, void *context);
void watch_init_read(struct watch *watch, int fd, loop_callback *callback, void *context);
void watch_init_write(struct watch *watch, int fd, loop_callback *callback, void *context);
/* For an eventfd, which then need not be read: each write to it leads to a call. */
void watch_init_event(struct watch *watch, int fd, loop_callback *callback, void *context);
/* Also starts the watch. */
void watch_signal(struct watch *watch, int signal_number, loop_callback *callback, void *context);

/* A descriptor is watched until it is stopped. Gives false if it is of a kind that cannot be. */
bool watch_start(struct watch *watch);
/* Runs a timer once, after `ms`. */
void watch_after(struct watch *watch, uint64_t ms);
/* Runs a timer's callback once, before the loop next waits. */
void watch_soon(struct watch *watch);
void watch_stop(struct watch *watch);
void watch_clear(struct watch *watch);

void loop_run(void);
void loop_quit(void);
void loop_free(void);
