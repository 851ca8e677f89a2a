/* Failures whose tests have no verdict yet. Each is shown once, unless its verdict comes soon. */
#pragma once

#include "controller/attempt/attempt.h"

#include <sys/queue.h>

enum {
    /* Most failures have their verdict sooner, and then get just one line. */
    OPEN_FAILURE_SHOWN_AFTER_MS = 300
};

/* One trial's place in the list. It starts out zeroed. */
struct open_failure {
    struct result result;
    const struct attempt *attempt;
    uint64_t show_at_ms; /* 0 unless it is in the list */
    bool was_shown;
    TAILQ_ENTRY(open_failure) in_list;
};

struct unshown {
    const struct attempts *attempts;
    TAILQ_HEAD(, open_failure) list; /* oldest first */
    struct watch timer;
};

void unshown_init(struct unshown *unshown, const struct attempts *attempts);
/* `attempt` is NULL for a case whose batch still runs. It and what `result` points to must last
 * until unshown_remove(). */
void unshown_add(struct unshown *unshown, struct open_failure *failure, struct result result,
                 const struct attempt *attempt);
/* Does nothing if the failure is not in the list. */
void unshown_remove(struct unshown *unshown, struct open_failure *failure);
void unshown_clear(struct unshown *unshown);
