#include "controller/dispatch/stranded.h"

#include "base/clock.h"

enum {
    HOSTS_NAMED_MAX = 8
};

/* The best that any runner offers a lane. */
struct prospect {
    enum fit_kind fit;
    uint64_t hope_ends_ms;
};

static bool is_sure(struct prospect prospect)
{
    return prospect.fit == FIT_NOW && prospect.hope_ends_ms == UINT64_MAX;
}

static struct prospect prospect_of(struct lane *lane, const struct runners *runners,
                                   bool any_answered)
{
    struct prospect best = { FIT_NEVER };
    for (size_t i = 0; i < runners->count && !is_sure(best); i++) {
        enum fit_kind kind = lane_fit(lane, runner_standing(runners->items[i])).kind;
        uint64_t ends_ms = runner_hope_ends_ms(runners->items[i], kind, any_answered);
        best = (struct prospect){ LARGER(best.fit, kind), LARGER(best.hope_ends_ms, ends_ms) };
    }
    return best;
}

static char *list_troubles(struct lane *lane, const struct runners *runners)
{
    auto_strings struct strings troubles = { 0 };
    for (size_t i = 0; i < runners->count && troubles.count < HOSTS_NAMED_MAX; i++) {
        const char *trouble = runner_trouble(runners->items[i]);
        if (trouble && lane_fit(lane, runner_standing(runners->items[i])).kind != FIT_NEVER)
            strings_add(&troubles, trouble);
    }
    return strings_join(&troubles, "\n");
}

static char *list_needs(const struct lane *lane, const struct strings *devices)
{
    auto_free char *needs = placement_describe(lane_placement(lane), devices);
    return xformat("no host has what it needs: %s", needs);
}

static void give_up(struct task *task, enum fit_kind best, const char *troubles)
{
    const struct setbacks *setbacks = task_setbacks(task);
    bool adds = setbacks->reason && !strstr(troubles, setbacks->reason);
    auto_free char *reason =
        xformat("%s%s%s", adds ? setbacks->reason : "", adds && *troubles ? "\n" : "", troubles);
    enum outcome_kind kind =
        best == FIT_NEVER && !setbacks->reason ? OUTCOME_NO_MATCH
        : best == FIT_BARRED && setbacks->has_pin_conflict && !setbacks->was_refused && !*troubles
            ? OUTCOME_PIN_CONFLICT
            : OUTCOME_LOST;
    task_give_up(task, kind, *reason ? reason : "no runner is left for it");
}

uint64_t stranded_review(struct queue *queue, struct tasks *tasks, const struct runners *runners,
                         const struct strings *devices)
{
    uint64_t next_ms = UINT64_MAX;
    bool any_answered = runners_any_answered(runners);
    for (struct lane *lane = NULL;
         tasks_may_go_on(tasks) && (lane = queue_next_lane(queue, lane));) {
        struct prospect best = prospect_of(lane, runners, any_answered);
        if (!is_sure(best) && lane_return(lane))
            return 0;
        if (best.hope_ends_ms > clock_ms()) {
            next_ms = SMALLER(next_ms, best.hope_ends_ms);
            continue;
        }
        auto_free char *troubles =
            best.fit == FIT_NEVER ? list_needs(lane, devices) : list_troubles(lane, runners);
        while (tasks_may_go_on(tasks) && task_first_in(lane))
            give_up(task_first_in(lane), best.fit, troubles);
        lane = NULL; /* a task's handler may have changed any lane, so the walk starts anew */
    }
    return next_ms;
}
