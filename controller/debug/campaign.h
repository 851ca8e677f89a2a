/* What hunt, bisect and why share: a dispatcher for many runs of a few tests, which tells of hosts
 * that come and go, and stops at a signal or at its time limit. */
#pragma once

#include "controller/attempt/attempt.h"
#include "controller/attempt/matrix.h"
#include "controller/attempt/stops.h"

struct campaign {
    /* The caller sets these, and zeroes the rest. */
    const char *title;       /* "the hunt" */
    struct results *results; /* may be NULL */
    uint64_t limit_ms;       /* 0 is none */
    void (*on_answered)(void *context);
    void *context;

    struct attempts attempts;
    bool is_stopped; /* every task is cancelled */
    bool was_interrupted, is_out_of_time;
    struct stops stops;
    struct watch limit;
};

/* Takes the addresses. dispatch_run() then runs it. */
void campaign_open(struct campaign *campaign, struct addresses *addresses,
                   const struct pool_settings *pool, struct planner *planner);
void campaign_stop(struct campaign *campaign);
/* Sends no job while results pile up unread. `context` is the campaign. */
void campaign_hold_if_behind(void *context);
/* Ends a trial's attempt, which may be NULL. `result` gets its status and reason from the verdict.
 */
void campaign_add_result(struct campaign *campaign, struct attempt *attempt,
                         const struct outcome *outcome, const struct verdict *verdict,
                         struct result result);
/* Says that the cell gets no more trials. */
void campaign_give_up(const struct campaign *campaign, const struct cell *cell, const char *reason);
void campaign_close(struct campaign *campaign);
