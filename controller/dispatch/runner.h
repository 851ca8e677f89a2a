/* One runner of the pool, through the losses and returns of its link: what it has, what is wrong
 * with it, and how long it is worth waiting for. */
#pragma once

#include "controller/dispatch/job.h"
#include "controller/dispatch/settings.h"
#include "controller/files/find/unused_driver.h"

/* What the runners of a pool have in common. It outlives them. */
struct runner_setup {
    const struct pool_settings *pool;
    const struct dispatch_policy *policy;
    struct workspace *workspace;
    loop_callback *on_changed; /* what it can be sent has changed */
    void (*on_room)(void *context, size_t runner_index);
    void (*on_notice)(void *context, const char *text);
    loop_callback *on_choosing; /* as in dispatch_settings */
    void *context;
    const struct file_layer *driver; /* that every job brings, or NULL */
    struct installed_here installed;
};

struct runners {
    struct runner **items;
    size_t count, capacity;
};

/* Starts dialling. The address must outlive it. */
struct runner *runner_new(const struct address *address, size_t index,
                          const struct runner_setup *setup);
/* No job may be left on it. */
void runner_free(struct runner *runner);

const struct standing *runner_standing(const struct runner *runner);
/* Whether it has answered or failed to. */
bool runner_was_tried(const struct runner *runner);
/* NULL while it has no link. */
struct jobs *runner_jobs(const struct runner *runner);
/* Whether it has a link, and is not paused. */
bool runner_takes_jobs(const struct runner *runner);
/* Why it cannot take all tests just now, or NULL. */
const char *runner_trouble(const struct runner *runner);
/* Until when, by clock_ms(), a task that fits it so should wait for it. */
uint64_t runner_hope_ends_ms(const struct runner *runner, enum fit_kind kind, bool any_answered);
bool runners_any_answered(const struct runners *runners);

/* Pauses a runner that fails again and again. Gives whether this is the first fault of a row. */
bool runner_on_fault(struct runner *runner, const char *reason);
void runner_on_success(struct runner *runner);
void runner_ban(struct runner *runner, const struct site *site, const char *reason);
void runner_tell(const struct runner *runner, void *message);
