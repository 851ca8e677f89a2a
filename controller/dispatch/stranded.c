/* Ends the tasks that no runner can take, once there is no more reason to wait for one. */
#include "base/clock.h"
#include "base/units.h"
#include "controller/dispatch/state.h"

enum {
    SINGLE_WAIT_MS = 10000,
    HOSTS_NAMED_MAX = 8
};

/* Until when a runner that cannot take the lane's tasks now is waited for. */
static uint64_t hope_ends_ms(const struct runner *runner, enum fit_kind kind)
{
    const struct dispatch *dispatch = runner->dispatch;
    uint64_t wait_ms = dispatch->pool.wait_for_hosts_ms;
    if (kind < FIT_LATER)
        return 0;
    if (!runner->tried || (kind == FIT_NOW && runner->faults_in_row < 2))
        return UINT64_MAX;
    if (kind == FIT_NOW)
        return runner->failing_since_ms + wait_ms;
    /* One program waits only for an agent that it has just lost, which may be restarting. */
    if (dispatch->settings.single)
        return !runner->ready && runner->standing.sites.host
                   ? runner->absent_since_ms + SINGLE_WAIT_MS
                   : 0;
    return dispatch->any_answered ? runner->absent_since_ms + wait_ms : 0;
}

char *placement_describe(const struct placement *placement, const struct strings *devices)
{
    auto_strings struct strings needs = { 0 };
    if (placement->gpus > 0)
        strings_add(&needs, units_show_count((uint64_t)placement->gpus, "GPU").text);
    if (placement->require)
        strings_add(&needs, placement->require);
    if (placement->unsupported)
        strings_format(&needs, "!(%s)", placement->unsupported);
    if (placement->kind)
        strings_add(&needs, placement->kind);
    if (placement->host)
        strings_format(&needs, "the host %s", placement->host);
    auto_free char *ids = strings_join(devices, " or ");
    if (placement->device || *ids)
        strings_format(&needs, "the device %s", placement->device ? placement->device : ids);
    return strings_join(&needs, "; ");
}

static void end_tasks(struct dispatch *dispatch, struct lane *lane, enum fit_kind best)
{
    auto_buffer struct buffer troubles = { 0 };
    for (size_t i = 0, named = 0; i < dispatch->runner_count && named < HOSTS_NAMED_MAX; i++) {
        const char *trouble = runner_trouble(&dispatch->runners[i]);
        if (trouble && lane_fit(lane, &dispatch->runners[i]).kind != FIT_NEVER)
            buffer_format(&troubles, "%s%s", named++ ? "\n" : "", trouble);
    }
    if (best == FIT_NEVER) {
        auto_free char *needs = placement_describe(&lane->placement, &dispatch->pool.devices);
        buffer_format(&troubles, "no host has what it needs: %s", needs);
    }
    while (lane->heap.count) {
        struct task *task = lane->heap.items[0];
        bool adds = task->setback && !strstr(buffer_text(&troubles), task->setback);
        auto_free char *reason = xformat("%s%s%s", adds ? task->setback : "",
                                         adds && troubles.size ? "\n" : "", buffer_text(&troubles));
        enum outcome_kind kind =
            best == FIT_NEVER && !task->setback ? OUTCOME_NO_MATCH
            : best == FIT_BARRED && task->has_pin_conflict && !task->was_refused && !troubles.size
                ? OUTCOME_PIN_CONFLICT
                : OUTCOME_LOST;
        settle_task(task, kind, *reason ? reason : "no runner is left for it");
    }
}

/* Gives true if the lane was emptied. Otherwise it may lower `next_ms`, the time to look again. */
static bool review_lane(struct dispatch *dispatch, struct lane *lane, uint64_t *next_ms)
{
    enum fit_kind best = FIT_NEVER;
    uint64_t until_ms = 0;
    for (size_t i = 0; i < dispatch->runner_count && (best != FIT_NOW || until_ms != UINT64_MAX);
         i++) {
        enum fit_kind kind = lane_fit(lane, &dispatch->runners[i]).kind;
        best = LARGER(best, kind);
        until_ms = LARGER(until_ms, hope_ends_ms(&dispatch->runners[i], kind));
    }
    if (lane->may_return && (best != FIT_NOW || until_ms != UINT64_MAX)) {
        while (lane->heap.count) {
            struct task *task = lane->heap.items[0];
            lane_remove(task);
            lane_add(lane->parent, task);
        }
    } else if (until_ms <= clock_ms()) {
        end_tasks(dispatch, lane, best);
    } else {
        *next_ms = SMALLER(*next_ms, until_ms);
        return false;
    }
    return true;
}

void stranded_review(struct dispatch *dispatch)
{
    uint64_t next_ms = UINT64_MAX;
    /* A task's handler may change any lane, so the walk starts anew after each that was emptied. */
    for (struct lane *lane = TAILQ_FIRST(&dispatch->waiting); lane;)
        lane = review_lane(dispatch, lane, &next_ms) ? TAILQ_FIRST(&dispatch->waiting)
                                                     : TAILQ_NEXT(lane, in_waiting);
    uint64_t now_ms = clock_ms();
    if (next_ms != UINT64_MAX)
        watch_after(&dispatch->review, next_ms - SMALLER(now_ms, next_ms) + 1);
}
