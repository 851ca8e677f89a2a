#include "controller/suite/blame/blame.h"

#include "controller/suite/blame/crowding.h"
#include "controller/suite/blame/hangs.h"
#include "controller/suite/blame/health.h"

#include <stdlib.h>

enum {
    FLAKY_RULE_RETRIES = 2
};

struct blame {
    unsigned retries;
    struct health health;
    struct hangs hangs;
};

struct blame *blame_new(unsigned retries)
{
    struct blame *blame = xalloc(sizeof *blame);
    blame->retries = retries;
    return blame;
}

static struct blame_action *act(struct blame_actions *out, enum blame_action_kind kind,
                                struct past *past)
{
    array_push(out, (struct blame_action){ kind, past });
    return &out->items[out->count - 1];
}

static void settle(struct past *past, enum status status, struct blame_actions *out)
{
    act(out, BLAME_SETTLE, past)->status = status;
}

/* A failure stands if no later attempt gives a better answer. */
static void settle_without_answer(struct past *past, enum status status, struct blame_actions *out)
{
    if (past->failures)
        past->last = past->counted;
    settle(past, past->failures ? past->last.status : status, out);
}

static void run_again(struct past *past, const char *excuse, struct blame_actions *out)
{
    struct blame_action *action = act(out, past->alone ? BLAME_RUN_ALONE : BLAME_RETRY, past);
    action->excuse = excuse;
    action->excused = past->last;
}

static void count_failure(struct past *past)
{
    past->counted = past->last;
    past->failures++;
}

static void blame_device(struct past *past, struct blame_actions *out)
{
    run_again(past, "the device fails everything", out);
}

static bool take_retry(const struct blame *blame, struct past *past)
{
    return past->retries++ <
           LARGER(blame->retries, past->last.expected_flaky ? FLAKY_RULE_RETRIES : 0U);
}

static void blame_test(const struct blame *blame, struct past *past, struct blame_actions *out)
{
    count_failure(past);
    if (take_retry(blame, past))
        run_again(past, NULL, out);
    else
        settle(past, past->last.status, out);
}

/* Goes on with a failure once it is known whether a neighbour hung the device. */
static void after_neighbours(struct blame *blame, struct past *past, bool is_victim,
                             struct blame_actions *out)
{
    const struct site *site = past->last.time.site;
    if (health_is_banned(&blame->health, site->host, site->device)) {
        blame_device(past, out);
    } else if (is_victim) {
        past->alone = true;
        run_again(past, "the device hung or broke down under it", out);
    } else if (health_hold(&blame->health, past, out)) {
        act(out, BLAME_HOLD, past);
    } else {
        blame_test(blame, past, out);
    }
}

/* Goes on with failures once it is known whether their device works. */
static void after_health(const struct blame *blame, struct releases *released,
                         struct blame_actions *out)
{
    array_each(release, released) {
        if (release->is_victim)
            blame_device(release->past, out);
        else
            blame_test(blame, release->past, out);
    }
    free(released->items);
}

static void on_failure(struct blame *blame, struct past *past, const char *devices,
                       struct blame_actions *out)
{
    const struct attempt_facts *last = &past->last;
    bool shared = !past->alone && last->time.site->device;
    bool timed_out = last->status == STATUS_TIMEOUT, in_company = shared && last->had_company;
    if (shared)
        past->shared = last->time;
    if (timed_out && (past->alone || (shared && last->expected_to_fail)))
        hangs_prove(&blame->hangs, past->shared);

    if (health_is_banned(&blame->health, last->time.site->host, devices)) {
        blame_device(past, out);
    } else if (shared && last->disturbed) {
        after_neighbours(blame, past, true, out);
    } else if (last->expected_to_fail) {
        settle(past, STATUS_XFAIL, out);
    } else if (in_company && timed_out) {
        past->alone = past->suspect = true;
        count_failure(past);
        run_again(past, NULL, out);
    } else if (in_company && hangs_hold_neighbour(&blame->hangs, past)) {
        act(out, BLAME_HOLD, past);
    } else {
        after_neighbours(blame, past, false, out);
    }
}

static void on_pass(struct blame *blame, struct past *past, struct blame_actions *out)
{
    const struct attempt_facts *last = &past->last;
    bool steady = !last->expected_to_fail && !last->expected_flaky && !past->failures;
    struct releases released = { 0 };
    health_on_pass(&blame->health, last->time.site,
                   steady && past->can_testify ? &past->subject : NULL, &released, out);
    after_health(blame, &released, out);
    if (last->expected_to_fail) {
        settle(past, STATUS_XPASS, out);
    } else if (past->suspect && past->failures == 1) {
        hangs_hold_suspect(&blame->hangs, past);
        act(out, BLAME_HOLD, past);
    } else {
        settle(past, past->failures ? STATUS_FLAKY : STATUS_PASS, out);
    }
}

/* Gives whether the attempt may have lacked GPU memory, and so runs again alone. */
static bool run_alone_for_memory(struct past *past, struct blame_actions *out)
{
    enum crowding crowding = past->alone ? CROWDING_NONE : crowding_of(&past->last);
    if (crowding == CROWDING_NONE || (crowding == CROWDING_POSSIBLE && past->failures))
        return false;
    past->alone = true;
    past->shared = past->last.time;
    /* Only a first, unexpected failure could be hidden by a pass alone. */
    past->is_weighed =
        status_is_failure(past->last.status) && !past->last.expected_to_fail && !past->failures;
    if (past->is_weighed)
        past->counted = past->last;
    /* If no attempt alone comes about, only a failure that gave no cause stands. */
    past->failures += crowding == CROWDING_POSSIBLE;
    run_again(past, past->is_weighed ? NULL : CROWDING_EXCUSE, out);
    return true;
}

/* Its peak alone shows whether the failure in company counts. If it does, this attempt was a retry.
 * Gives whether that has settled the trial, since it had none. */
static bool weigh(const struct blame *blame, struct past *past, struct blame_actions *out)
{
    const struct attempt_facts *crowded = &past->counted, *alone = &past->last;
    bool is_named = crowded->memory.names_shortage;
    past->is_weighed = false;
    past->shortage = crowding_is_proven(crowded, alone)                  ? SHORTAGE_PROVEN
                     : is_named && !crowding_is_measured(crowded, alone) ? SHORTAGE_CLAIMED
                                                                         : SHORTAGE_NONE;
    past->failures = past->shortage == SHORTAGE_NONE;
    if (!past->failures) {
        struct blame_action *action = act(out, BLAME_HOLD, past);
        action->excuse = CROWDING_EXCUSE;
        action->excused = *crowded;
        return false;
    }
    /* A sample can miss a brief peak. So if it said that memory ran out while the others held much,
     * a pass alone makes it flaky, whatever the retries. */
    bool may_be_flaky = take_retry(blame, past) || (is_named && crowded->memory.was_crowded);
    if (may_be_flaky || status_is_failure(alone->status))
        return false;
    settle_without_answer(past, crowded->status, out);
    return true;
}

static void on_judged(struct blame *blame, const struct blame_event *event,
                      struct blame_actions *out)
{
    struct past *past = event->past;
    past->last = event->attempt;
    if (past->is_weighed ? weigh(blame, past, out) : run_alone_for_memory(past, out))
        return;
    if (past->last.status == STATUS_PASS)
        on_pass(blame, past, out);
    else if (past->last.status == STATUS_XFAIL)
        settle(past, past->failures ? STATUS_FLAKY : STATUS_XFAIL, out);
    else if (past->last.status == STATUS_XPASS)
        settle(past, STATUS_XPASS, out);
    else if (status_ran(past->last.status))
        on_failure(blame, past, event->devices, out);
    else
        settle_without_answer(past, past->last.status, out);
}

static void on_job_ended(struct blame *blame, const struct blame_event *event,
                         struct blame_actions *out)
{
    struct releases released = { 0 };
    hangs_leave(&blame->hangs, event->job, event->hung, &released);
    array_each(release, &released)
        after_neighbours(blame, release->past, release->is_victim, out);
    free(released.items);
}

static void on_testified(struct blame *blame, const struct blame_event *event,
                         struct blame_actions *out)
{
    enum status status = event->attempt.status;
    bool is_void = event->attempt.disturbed && status_ran(status) && status != STATUS_PASS;
    struct releases released = { 0 };
    health_on_witness(&blame->health, event->site, is_void ? STATUS_LOST : status, &released, out);
    after_health(blame, &released, out);
}

/* Devices go first, since the retries of their failures may prove a hang. */
static void on_idle(struct blame *blame, struct blame_actions *out)
{
    struct releases released = { 0 };
    if (health_resolve(&blame->health, &released, out)) {
        after_health(blame, &released, out);
        return;
    }
    struct release suspect = hangs_resolve(&blame->hangs);
    if (!suspect.past)
        return;
    struct blame_action *action = act(out, BLAME_SETTLE, suspect.past);
    action->status = suspect.is_victim ? STATUS_PASS : STATUS_FLAKY;
    action->excuse = suspect.is_victim ? "another test hung the device" : NULL;
    action->excused = suspect.past->counted;
}

static void on_hurry(struct blame *blame, struct blame_actions *out)
{
    struct releases neighbours = { 0 }, released = { 0 };
    hangs_release_neighbours(&blame->hangs, &neighbours);
    array_each(release, &neighbours)
        after_neighbours(blame, release->past, false, out);
    free(neighbours.items);
    health_release_waiting(&blame->health, &released);
    after_health(blame, &released, out);
}

void blame_step(struct blame *blame, const struct blame_event *event, struct blame_actions *out)
{
    switch (event->kind) {
    case BLAME_QUEUED:
        health_on_queued(&blame->health, event->witness);
        break;
    case BLAME_JOB_BEGAN:
        hangs_enter(&blame->hangs, event->job, event->site);
        break;
    case BLAME_JOB_ENDED:
        on_job_ended(blame, event, out);
        break;
    case BLAME_JUDGED:
        on_judged(blame, event, out);
        break;
    case BLAME_LEFT_BATCH:
        event->past->last = event->attempt;
        if (event->attempt.status != STATUS_LOST)
            count_failure(event->past);
        run_again(event->past, NULL, out);
        break;
    case BLAME_NO_RUN:
        settle_without_answer(event->past, event->attempt.status, out);
        break;
    case BLAME_TESTIFIED:
        on_testified(blame, event, out);
        break;
    case BLAME_IDLE:
        on_idle(blame, out);
        break;
    case BLAME_HURRY:
        on_hurry(blame, out);
        break;
    case BLAME_RUN_ENDED:
        health_list_doubts(&blame->health, out);
        break;
    }
}

bool blame_holds_any(const struct blame *blame)
{
    return health_holds_any(&blame->health) || hangs_has_suspects(&blame->hangs);
}

size_t blame_count_waiting(const struct blame *blame)
{
    return blame->hangs.neighbours.count + health_count_waiting(&blame->health);
}

void blame_free(struct blame *blame)
{
    if (!blame)
        return;
    health_clear(&blame->health);
    hangs_clear(&blame->hangs);
    free(blame);
}
