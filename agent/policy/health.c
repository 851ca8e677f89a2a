#include "agent/policy/health.h"

#include "agent/policy/audit.h"

#include <stdlib.h>

#define QUARANTINED RRUN__OUTAGE__KIND__QUARANTINED
enum {
    RETRY_MS = 5000
};

static const struct device *device_of(const struct device_health *health)
{
    return &health->owner->offered->list.items[health->index];
}

static bool is_quarantined(const struct device_health *health)
{
    return holds_find(&health->owner->outages->holds, QUARANTINED, (int)health->index) != NULL;
}

/* A reset and a hang hit all parts of a card. */
static device_set card_of(const struct device_health *health)
{
    return devices_of_card(health->owner->offered, health->index);
}

static bool is_drained(const struct holds *holds, device_set devices)
{
    array_each(hold, &holds->list)
        if (hold->kind == RRUN__OUTAGE__KIND__DRAINED &&
            (hold->device == WHOLE_HOST || device_set_has(devices, (size_t)hold->device)))
            return true;
    return false;
}

/* Somebody may be working on a drained device, and a daemon's quarantine is the daemon's to end. */
static bool is_left_alone(const struct device_health *health)
{
    const struct holds *holds = &health->owner->outages->holds;
    const struct hold *quarantine = holds_find(holds, QUARANTINED, (int)health->index);
    return device_of(health)->fault || (quarantine && quarantine->borrowed) ||
           is_drained(holds, health->step == HEALTH_RESET ? card_of(health)
                                                          : device_set_of(health->index));
}

static unsigned count_jobs_on(const struct health *health, device_set devices, bool stuck)
{
    unsigned count = 0;
    const struct ticket *ticket;
    TAILQ_FOREACH(ticket, &health->queue->running, in_queue)
        count += ticket->stuck == stuck && (ticket->claim.held & devices);
    return count;
}

static unsigned count_jobs(const struct device_health *health, bool stuck)
{
    return count_jobs_on(health->owner, device_set_of(health->index), stuck);
}

static void disturb_jobs(const struct device_health *health, const struct ticket *spared)
{
    struct ticket *ticket;
    TAILQ_FOREACH(ticket, &health->owner->queue->running, in_queue)
        if (ticket != spared && !ticket->stuck && device_set_has(ticket->claim.held, health->index))
            ticket->disturbed = true;
}

static void plan_step(struct device_health *health)
{
    const struct device *device = device_of(health);
    if (device->fault || health->hook.pid || health->step == HEALTH_RESET)
        return;
    if (is_quarantined(health) && device->reset)
        health->step = HEALTH_RESET;
    else if (device->check)
        health->step = HEALTH_CHECK;
    queue_reconsider(health->owner->queue);
}

static void on_interval(void *context)
{
    plan_step(context);
}

static void end_step(struct device_health *health)
{
    const struct health *owner = health->owner;
    const struct device *device = device_of(health);
    hook_cancel(&health->hook);
    health->step = HEALTH_IDLE;
    if (owner->config->check_interval_ms &&
        (device->check || (device->reset && is_quarantined(health))))
        watch_after(&health->interval, owner->config->check_interval_ms);
    queue_give_back(owner->queue, health->index);
}

static void set_quarantine(struct device_health *health, const char *reason)
{
    struct outages *outages = health->owner->outages;
    holds_put(&outages->holds, (struct hold){ QUARANTINED, (int)health->index }, NULL, reason);
    audit("%s is quarantined: %s", device_of(health)->id, reason);
    outages_commit(outages);
}

static void quarantine(struct device_health *health, const char *reason,
                       const struct ticket *culprit)
{
    if (is_quarantined(health))
        return;
    health->quarantine_count++;
    disturb_jobs(health, culprit);
    set_quarantine(health, reason);
    end_step(health); /* a check that began before this proves nothing */
    if (device_of(health)->reset)
        health->step = HEALTH_RESET;
}

static void pass_check(struct device_health *health)
{
    struct outages *outages = health->owner->outages;
    /* What the kernel said during a reset is history, and must not quarantine the device again. */
    bool was_quarantined = is_quarantined(health);
    kernel_log_catch_up(&health->owner->kernel_log);
    if (was_quarantined) {
        holds_lift(&outages->holds, QUARANTINED, (int)health->index);
        audit("%s is back in service", device_of(health)->id);
        outages_commit(outages);
    } else if (is_quarantined(health)) {
        return;
    }
    end_step(health);
}

/* One reset serves all parts that were waiting for it. */
static void share_reset(const struct device_health *health)
{
    device_set card = card_of(health);
    for (size_t i = 0; i < health->owner->count; i++)
        if (device_set_has(card, i) && health->owner->devices[i].step == HEALTH_RESET)
            health->owner->devices[i].step = HEALTH_CHECK;
}

static void on_hook_done(void *context, const char *failure)
{
    struct device_health *health = context;
    bool was_reset = health->step == HEALTH_RESET;
    auto_free char *reason =
        failure ? xformat("its %s %s", was_reset ? "reset hook" : "check", failure) : NULL;
    if (failure && !is_quarantined(health)) {
        quarantine(health, reason, NULL);
    } else if (failure) {
        set_quarantine(health, reason);
        end_step(health);
    } else if (was_reset || count_jobs(health, true)) {
        if (was_reset)
            share_reset(health);
        health->step = HEALTH_CHECK;
        queue_reconsider(health->owner->queue);
    } else {
        pass_check(health);
    }
}

/* A reset would harm running tests. A check needs a share, and no unkillable process. */
static bool can_take_step(const struct device_health *health)
{
    device_set card = card_of(health);
    for (size_t i = 0; i < health->owner->count; i++) {
        const struct device_health *part = &health->owner->devices[i];
        if (device_set_has(card, i) && part->hook.pid &&
            (part->step == HEALTH_RESET || health->step == HEALTH_RESET))
            return false;
    }
    if (health->step == HEALTH_RESET)
        return !count_jobs_on(health->owner, card, false);
    const struct slots *slots = &health->owner->queue->slots;
    return !count_jobs(health, true) && !device_set_has(slots->devices_taken, health->index) &&
           slots->shares_used[health->index] < slots->shares[health->index];
}

static void take_step(struct device_health *health)
{
    const struct health *owner = health->owner;
    const struct device *device = device_of(health);
    const char *command = health->step == HEALTH_RESET ? device->reset : device->check;
    struct error err;
    if (!command) {
        on_hook_done(health, NULL);
    } else if (!queue_borrow(owner->queue, health->index)) {
        return;
    } else if (hook_start(&health->hook, command, device, owner->config, &err) < 0) {
        /* The agent is short of something, which says nothing about the device. */
        audit("%s", err.text);
        watch_after(&health->retry, RETRY_MS);
    } else if (health->step == HEALTH_RESET) {
        audit("resetting %s", device->id);
    }
}

device_set health_advance(struct health *health)
{
    device_set paused = 0;
    for (struct device_health *each = health->devices; each < health->devices + health->count;
         each++) {
        if (each->step && !each->hook.pid && !is_left_alone(each) && can_take_step(each))
            take_step(each);
        if (each->step)
            paused |= device_set_of(each->index);
        if (each->step == HEALTH_RESET && (each->hook.pid || !is_left_alone(each)))
            paused |= card_of(each);
    }
    return paused;
}

bool health_is_checking(const struct health *health, unsigned device)
{
    const struct device_health *one = &health->devices[device];
    return one->hook.pid || (one->step && !is_left_alone(one) && can_take_step(one));
}

void health_recover(struct health *health, unsigned device, bool on_trust)
{
    struct device_health *one = &health->devices[device];
    plan_step(one);
    if (!one->step && on_trust && is_quarantined(one) && !device_of(one)->fault)
        one->step = HEALTH_CHECK;
}

static void on_hang(struct device_health *health)
{
    health->hang_count++;
    if (!is_quarantined(health))
        plan_step(health);
}

void health_on_job_ended(struct health *health, struct ticket *ticket, bool timed_out)
{
    if (!ticket->claim.held)
        return;
    kernel_log_catch_up(&health->kernel_log);
    for (size_t i = 0; i < health->count; i++) {
        struct device_health *one = &health->devices[i];
        if (!device_set_has(ticket->claim.held, i))
            continue;
        if (ticket->stuck) {
            auto_free char *reason = xformat("a process of %s's %s survived SIGKILL",
                                             ticket->turn.user->name, ticket->name);
            bool was_well = !is_quarantined(one);
            quarantine(one, reason, ticket);
            if (was_well && !one->step)
                one->step = HEALTH_CHECK; /* which waits until the process is gone */
            queue_reconsider(health->queue);
        } else if (timed_out) {
            disturb_jobs(one, ticket);
            on_hang(one);
        }
    }
}

static void on_kernel_event(void *context, device_set devices, enum gpu_event event,
                            const char *line)
{
    struct health *health = context;
    for (size_t i = 0; i < health->count; i++) {
        struct device_health *one = &health->devices[i];
        if (!device_set_has(devices, i))
            continue;
        if (event == GPU_FATAL) {
            auto_free char *reason = xformat("the kernel says: %s", line);
            quarantine(one, reason, NULL);
        } else if (event == GPU_HANG) {
            /* A job that is alone on the card caused the hang, and is no victim of it. */
            if (count_jobs_on(health, card_of(one) & devices, false) > 1)
                disturb_jobs(one, NULL);
            on_hang(one);
        }
    }
}

void health_on_child(struct health *health, pid_t pid, int wait_status)
{
    for (size_t i = 0; i < health->count; i++)
        hook_on_child(&health->devices[i].hook, pid, wait_status);
}

void health_review(struct health *health)
{
    struct holds *holds = &health->outages->holds;
    for (size_t i = 0; i < health->count; i++) {
        const char *fault = device_of(&health->devices[i])->fault;
        const struct hold *hold = holds_find(holds, QUARANTINED, (int)i);
        if (fault)
            holds_put(holds, (struct hold){ QUARANTINED, (int)i, .transient = true }, NULL, fault);
        else if (hold && hold->transient)
            holds_lift(holds, QUARANTINED, (int)i);
        plan_step(&health->devices[i]);
    }
}

static void on_retry(void *context)
{
    queue_reconsider(context);
}

void health_open(struct health *health, const struct agent_config *config,
                 const struct devices *devices, struct queue *queue, struct outages *outages)
{
    size_t count = devices->list.count;
    *health = (struct health){ config,
                               devices,
                               queue,
                               outages,
                               xalloc((count + 1) * sizeof(struct device_health)),
                               count,
                               .kernel_log = { devices, on_kernel_event, health } };
    for (size_t i = 0; i < count; i++) {
        struct device_health *one = &health->devices[i];
        *one = (struct device_health){ health, (unsigned)i, .hook = { on_hook_done, one } };
        watch_init_timer(&one->interval, on_interval, one);
        watch_init_timer(&one->retry, on_retry, queue);
    }
    kernel_log_open(&health->kernel_log, config->kernel_log ? config->kernel_log : "/dev/kmsg");
}

void health_close(struct health *health)
{
    if (!health->devices)
        return;
    for (size_t i = 0; i < health->count; i++) {
        hook_cancel(&health->devices[i].hook);
        watch_clear(&health->devices[i].interval);
        watch_clear(&health->devices[i].retry);
    }
    free(health->devices);
    kernel_log_close(&health->kernel_log);
}
