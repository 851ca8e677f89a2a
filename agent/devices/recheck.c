#include "agent/devices/recheck.h"

#include "agent/devices/discover.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/work.h"

#include <stdlib.h>

enum {
    LOOK_EVERY_MS = 60000,
    AFTER_FAILURE_EVERY_MS = 10000
};

#define SPLIT_ANEW "its card is gone, or has been split another way; restart the agent"

struct recheck {
    struct recheck_settings settings;
    struct workers *lane;
    uint64_t due_ms, due_after_failure_ms, failure_count;
    device_set spared;
    bool is_closing;
    /* These are the worker's during a look. */
    char *root;
    struct nvml_facts *facts;
    struct devices found;
};

struct recheck *recheck_new(struct recheck_settings settings)
{
    bool can_change = false;
    array_each(device, &settings.devices->list)
        can_change |= device->layout != NULL;
    if (!can_change)
        return NULL;
    uint64_t age_ms =
        devices_have_nvidia(settings.devices) ? nvml_facts_age_ms(settings.state_dir) : 0;
    struct recheck *recheck = xalloc(sizeof *recheck);
    *recheck = (struct recheck){ settings, workers_new(1),
                                 clock_ms() + LOOK_EVERY_MS - SMALLER(age_ms, LOOK_EVERY_MS) };
    return recheck;
}

static void look(void *context)
{
    struct recheck *recheck = context;
    devices_discover(recheck->root, recheck->facts, &recheck->found);
    nvml_facts_free(recheck->facts);
}

/* The same device as it is now. Or else its card, if that has a fault or did not answer. */
static const struct device *find_again(const struct devices *found, const struct device *device)
{
    const struct device *card = NULL;
    array_each(other, &found->list) {
        if (strcasecmp(other->pci, device->pci) != 0)
            continue;
        if (string_is(other->layout, device->layout) && other->nodes.count &&
            strings_contain(&device->nodes, other->nodes.items[0]))
            return other;
        if (other->fault || !other->layout)
            card = other;
    }
    return card;
}

/* Gives whether it has changed. */
static bool update(struct device *device, const struct device *now)
{
    if (now && (now->is_lost ? device->reset && device->check : !now->fault && !now->layout))
        return false;
    const char *fault = now ? now->fault : SPLIT_ANEW;
    unsigned shares = device->shares;
    if (!fault) {
        device->takes_one_process = now->takes_one_process;
        device_settle_shares(device);
    }
    if (fault ? string_is(device->fault, fault) : !device->fault)
        return device->shares != shares;
    say("%s is %s%s", device->id, fault ? "quarantined: " : "back in service", fault ? fault : "");
    free(device->fault);
    device->fault = fault ? xstrdup(fault) : NULL;
    device->has_new_fault = fault != NULL;
    return true;
}

static void on_looked(void *context)
{
    struct recheck *recheck = context;
    struct devices *devices = recheck->settings.devices;
    bool has_changed = false;
    for (size_t i = 0; i < devices->list.count && !recheck->is_closing; i++) {
        struct device *device = &devices->list.items[i];
        if (device->layout &&
            (device->fault ? device->has_new_fault : !device_set_has(recheck->spared, i)))
            has_changed |= update(device, find_again(&recheck->found, device));
    }
    devices_clear(&recheck->found);
    free(recheck->root);
    if (has_changed)
        recheck->settings.on_changed(recheck->settings.context);
}

void recheck_consider(struct recheck *recheck, uint64_t failure_count, device_set spared)
{
    if (!recheck)
        return;
    recheck->spared = spared;
    uint64_t now_ms = clock_ms();
    bool follows_failure =
        failure_count != recheck->failure_count && now_ms >= recheck->due_after_failure_ms;
    if ((now_ms < recheck->due_ms && !follows_failure) || !workers_are_idle(recheck->lane))
        return;
    recheck->due_ms = now_ms + LOOK_EVERY_MS;
    if (follows_failure)
        recheck->due_after_failure_ms = now_ms + AFTER_FAILURE_EVERY_MS;
    recheck->failure_count = failure_count;
    recheck->root = xstrdup(devices_root(recheck->settings.config));
    recheck->facts = nvml_facts_new(recheck->settings.config, recheck->settings.state_dir, true);
    work_submit(recheck->lane, look, on_looked, recheck);
}

void recheck_free(struct recheck *recheck)
{
    if (!recheck)
        return;
    recheck->is_closing = true;
    workers_free(recheck->lane);
    free(recheck);
}
