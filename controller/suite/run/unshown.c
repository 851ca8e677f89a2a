#include "controller/suite/run/unshown.h"

#include "base/clock.h"

static void show_due(void *context)
{
    struct unshown *unshown = context;
    uint64_t now_ms = clock_ms();
    struct open_failure *failure;
    while ((failure = TAILQ_FIRST(&unshown->list)) && failure->show_at_ms <= now_ms) {
        attempts_show_open(unshown->attempts, &failure->result, failure->attempt);
        failure->was_shown = true;
        unshown_remove(unshown, failure);
    }
    if (failure)
        watch_after(&unshown->timer, failure->show_at_ms - now_ms);
}

void unshown_init(struct unshown *unshown, const struct attempts *attempts)
{
    unshown->attempts = attempts;
    TAILQ_INIT(&unshown->list);
    watch_init_timer(&unshown->timer, show_due, unshown);
}

void unshown_add(struct unshown *unshown, struct open_failure *failure, struct result result,
                 const struct attempt *attempt)
{
    if (failure->was_shown || failure->show_at_ms)
        return;
    *failure = (struct open_failure){ result, attempt, clock_ms() + OPEN_FAILURE_SHOWN_AFTER_MS };
    TAILQ_INSERT_TAIL(&unshown->list, failure, in_list);
    if (!unshown->timer.armed)
        watch_after(&unshown->timer, OPEN_FAILURE_SHOWN_AFTER_MS);
}

void unshown_remove(struct unshown *unshown, struct open_failure *failure)
{
    if (failure->show_at_ms)
        TAILQ_REMOVE(&unshown->list, failure, in_list);
    failure->show_at_ms = 0;
}

void unshown_clear(struct unshown *unshown)
{
    watch_clear(&unshown->timer);
}
