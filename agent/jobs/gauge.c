#include "agent/jobs/gauge.h"

#include "agent/devices/usage.h"
#include "base/clock.h"
#include "base/work.h"

#include <stdlib.h>
#include <time.h>

enum {
    FIRST_SAMPLE_MS = 20, /* no driver has started by then */
    /* A job that has just begun is looked at most often, since a short one has a short peak. */
    QUICK_INTERVAL_MS = 10,
    QUICK_FOR_MS = 3000,
    SLOW_INTERVAL_MS = 50,
    SAMPLE_DUTY = 10, /* this thread takes at most a tenth of a core */
    SETTLE_MS = 2000,
    HELPER_KEPT_MS = 5000,
    /* As parts of a device: drivers hold some memory that they put down to no process. */
    OUTSIDE_IGNORED_PART = 64,
    LEFT_IGNORED_PART = 128,
    LEFT_IGNORED_BYTES = 64 << 20
};

/* Memory of a device that no process holds. */
struct unowned {
    bool is_known;
    uint64_t usual_bytes, last_bytes;
};

struct gauge {
    struct queue *queue;
    const struct agent_config *config;
    TAILQ_HEAD(, reading) readings;
    struct watch timer;
    struct unowned unowned[DEVICES_MAX];
    uint64_t round, last_round_ms;
    device_set opened; /* by the helper, which runs unless this is empty */

    /* While `is_sampling`, the worker owns the rest. */
    bool is_sampling;
    struct workers *lane;
    struct nvml *nvml;
    char *root;
    device_set sampled;
    struct gpu_usage usages[DEVICES_MAX];
    uint64_t cost_ms;
};

static uint64_t less(uint64_t bytes, uint64_t taken_off)
{
    return bytes - SMALLER(bytes, taken_off);
}

static uint64_t thread_time_us(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * 1000000 + (uint64_t)time.tv_nsec / 1000;
}

static void sample(void *context)
{
    struct gauge *gauge = context;
    uint64_t began_us = thread_time_us();
    for (unsigned i = 0; i < DEVICES_MAX; i++)
        if (device_set_has(gauge->sampled, i))
            usage_read(&gauge->usages[i], gauge->root, gauge->nvml);
    gauge->cost_ms = (thread_time_us() - began_us) * SAMPLE_DUTY / 1000;
}

static uint64_t held_by(const struct gpu_usage *usage, const struct reading *reading)
{
    array_each(holder, &usage->holders)
        if (holder->ancestor == reading->init_pid)
            return holder->bytes;
    return 0;
}

static void note_unowned(struct unowned *unowned, const struct gpu_usage *usage)
{
    unowned->last_bytes =
        less(SMALLER(usage->used_bytes[0], usage->used_bytes[1]), usage->listed_bytes);
    /* If memory was taken or freed during the look, the difference may be too small. */
    if (!usage->has_used || usage->used_bytes[0] != usage->used_bytes[1])
        return;
    if (!unowned->is_known || unowned->last_bytes < unowned->usual_bytes)
        unowned->usual_bytes = unowned->last_bytes;
    unowned->is_known = true;
}

static void take_usage(struct gauge *gauge, unsigned device, const struct gpu_usage *usage)
{
    uint64_t jobs_bytes = 0;
    array_each(holder, &usage->holders)
        jobs_bytes += holder->bytes;
    uint64_t outside_bytes = less(SMALLER(usage->used_bytes[0], usage->used_bytes[1]), jobs_bytes);
    bool matters = outside_bytes > gauge->queue->slots.memory[device] / OUTSIDE_IGNORED_PART;
    queue_note_outside(gauge->queue, device, matters ? outside_bytes : 0);
    note_unowned(&gauge->unowned[device], usage);

    struct reading *reading;
    TAILQ_FOREACH(reading, &gauge->readings, in_gauge) {
        if (!device_set_has(reading->devices, device) || reading->first_round > gauge->round)
            continue;
        uint64_t bytes = held_by(usage, reading);
        reading->beside_bytes = LARGER(reading->beside_bytes, jobs_bytes - bytes);
        reading->peak_bytes = LARGER(reading->peak_bytes, bytes);
        reading->sampled_on |= device_set_of(device);
        if (reading->ended_ms)
            continue;
        reading->lacks_sizes |= usage->lacks_sizes;
        reading->is_sampled = !reading->lacks_sizes;
        reading->outside_bytes = SMALLER(reading->outside_bytes, outside_bytes);
        reading->least_unseen_bytes = SMALLER(reading->least_unseen_bytes, usage->unseen_bytes);
        reading->most_unseen_bytes = LARGER(reading->most_unseen_bytes, usage->unseen_bytes);
        queue_note_usage(gauge->queue, reading->ticket, device, bytes);
    }
}

/* In a container, NVML may give the host's pids. Such memory is a job's only if that was alone. */
static void close_reading(struct reading *reading)
{
    uint64_t unseen_bytes = less(reading->most_unseen_bytes, reading->least_unseen_bytes);
    if (!reading->peak_bytes && reading->most_unseen_bytes) {
        reading->is_sampled = !reading->ticket->had_company;
        reading->peak_bytes = reading->is_sampled ? unseen_bytes : 0;
    }
    if (reading->outside_bytes == UINT64_MAX)
        reading->outside_bytes = 0;
    TAILQ_REMOVE(&reading->gauge->readings, reading, in_gauge);
    reading->gauge = NULL;
}

/* Sets `left_bytes` by the last round. */
static void look_for_leftovers(const struct gauge *gauge, struct reading *reading)
{
    reading->left_bytes = 0;
    for (unsigned i = 0; reading->peak_bytes && i < DEVICES_MAX; i++) {
        const struct unowned *unowned = &gauge->unowned[i];
        uint64_t bytes = less(unowned->last_bytes, unowned->usual_bytes);
        if (device_set_has(reading->sampled_on, i) && unowned->is_known &&
            bytes > LARGER(gauge->queue->slots.memory[i] / LEFT_IGNORED_PART, LEFT_IGNORED_BYTES)) {
            reading->left_bytes = bytes;
            reading->left_on = i;
        }
    }
}

/* Drivers take a moment to free memory, so only what stays for SETTLE_MS counts. Once that is
 * reported it is the usual state, and no other job is blamed for it. */
static void settle_ended(struct gauge *gauge)
{
    uint64_t now_ms = clock_ms(), last_done = gauge->round - gauge->is_sampling;
    list_each_safe(reading, &gauge->readings, in_gauge) {
        if (!reading->ended_ms)
            continue;
        look_for_leftovers(gauge, reading);
        if ((reading->left_bytes || reading->first_round > last_done) &&
            now_ms < reading->ended_ms + SETTLE_MS)
            continue;
        if (reading->left_bytes)
            gauge->unowned[reading->left_on].usual_bytes += reading->left_bytes;
        close_reading(reading);
        reading->on_settled(reading->context);
    }
}

static void on_sampled(void *context)
{
    struct gauge *gauge = context;
    gauge->is_sampling = false;
    for (unsigned i = 0; i < DEVICES_MAX; i++) {
        if (!device_set_has(gauge->sampled, i))
            continue;
        if (gauge->usages[i].is_read)
            take_usage(gauge, i, &gauge->usages[i]);
        else
            queue_note_outside(gauge->queue, i, 0);
        usage_clear(&gauge->usages[i]);
    }
    settle_ended(gauge);
    gauge->last_round_ms = clock_ms();
    uint64_t interval_ms = SLOW_INTERVAL_MS;
    const struct reading *reading;
    TAILQ_FOREACH(reading, &gauge->readings, in_gauge)
        if (reading->ended_ms || gauge->last_round_ms < reading->began_ms + QUICK_FOR_MS)
            interval_ms = QUICK_INTERVAL_MS;
    watch_after(&gauge->timer, LARGER(interval_ms, gauge->cost_ms));
}

static void begin_round(struct gauge *gauge, device_set devices)
{
    if (!gauge->nvml) {
        gauge->nvml = nvml_new(gauge->config);
        gauge->root = xstrdup(devices_root(gauge->config));
    }
    for (unsigned i = 0; i < DEVICES_MAX; i++) {
        if (!device_set_has(devices, i))
            continue;
        gauge->usages[i] = usage_of(&gauge->queue->devices->list.items[i]);
        struct reading *reading;
        TAILQ_FOREACH(reading, &gauge->readings, in_gauge) {
            if (!device_set_has(reading->devices, i) || reading->ended_ms)
                continue;
            if (!reading->init_pid)
                reading->init_pid = sandbox_init_pid(reading->sandbox);
            if (reading->init_pid > 0)
                array_push(&gauge->usages[i].holders, (struct holder){ reading->init_pid });
        }
    }
    gauge->round++;
    gauge->opened |= gauge->sampled = devices;
    gauge->is_sampling = true;
    work_submit(gauge->lane, sample, on_sampled, gauge);
}

/* A reload may have taken a device's gauge away. */
static device_set with_gauge(const struct gauge *gauge, device_set devices)
{
    const struct devices *all = gauge->queue->devices;
    for (unsigned i = 0; i < all->list.count; i++)
        if (all->list.items[i].gauge == GAUGE_NONE)
            devices &= ~device_set_of(i);
    return devices;
}

static void on_timer(void *context)
{
    struct gauge *gauge = context;
    settle_ended(gauge);
    uint64_t now_ms = clock_ms();
    device_set due = 0, busy = 0;
    const struct reading *reading;
    TAILQ_FOREACH(reading, &gauge->readings, in_gauge) {
        busy |= reading->devices;
        if (reading->ended_ms || now_ms >= reading->began_ms + FIRST_SAMPLE_MS)
            due |= with_gauge(gauge, reading->devices);
    }
    if (!gauge->is_sampling) {
        /* What happens on a device while nobody looks is no job's doing. */
        for (unsigned i = 0; i < DEVICES_MAX; i++)
            gauge->unowned[i].is_known &= device_set_has(due, i);
        if (gauge->opened && ((gauge->opened & gauge->queue->borrowed) ||
                              (!due && now_ms > gauge->last_round_ms + HELPER_KEPT_MS))) {
            nvml_let_go(gauge->nvml);
            gauge->opened = 0;
        }
        if (due)
            begin_round(gauge, due);
    }
    if (busy || gauge->opened)
        watch_after(&gauge->timer, busy && !due ? FIRST_SAMPLE_MS : SLOW_INTERVAL_MS);
}

void gauge_begin(struct gauge *gauge, struct reading *reading, struct ticket *ticket,
                 const struct sandbox *sandbox, bool is_wanted)
{
    device_set devices = with_gauge(gauge, ticket->claim.held);
    for (unsigned i = 0; !is_wanted && i < gauge->queue->slots.device_count; i++)
        if (gauge->queue->slots.shares[i] == 1)
            devices &= ~device_set_of(i);
    if (!devices)
        return;
    *reading = (struct reading){ .outside_bytes = UINT64_MAX,
                                 .gauge = gauge,
                                 .ticket = ticket,
                                 .sandbox = sandbox,
                                 .devices = devices,
                                 .began_ms = clock_ms(),
                                 .first_round = gauge->round + 1,
                                 .least_unseen_bytes = UINT64_MAX };
    TAILQ_INSERT_TAIL(&gauge->readings, reading, in_gauge);
    if (!gauge->timer.armed)
        watch_after(&gauge->timer, FIRST_SAMPLE_MS);
}

bool gauge_end(struct reading *reading, bool has_failed, loop_callback *on_settled, void *context)
{
    struct gauge *gauge = reading->gauge;
    if (!gauge)
        return true;
    /* A failure may be due to memory that a neighbour has taken since the last round. */
    if (!reading->peak_bytes && !(has_failed && reading->ticket->had_company)) {
        close_reading(reading);
        return true;
    }
    reading->ended_ms = clock_ms();
    reading->first_round = gauge->round + 1;
    reading->sampled_on = 0;
    reading->on_settled = on_settled;
    reading->context = context;
    watch_after(&gauge->timer, 0);
    return false;
}

struct gauge *gauge_new(struct queue *queue, const struct agent_config *config)
{
    struct gauge *gauge = xalloc(sizeof *gauge);
    gauge->queue = queue;
    gauge->config = config;
    gauge->lane = workers_new(1);
    TAILQ_INIT(&gauge->readings);
    watch_init_timer(&gauge->timer, on_timer, gauge);
    return gauge;
}

void gauge_free(struct gauge *gauge)
{
    if (!gauge)
        return;
    workers_free(gauge->lane);
    watch_clear(&gauge->timer);
    nvml_free(gauge->nvml);
    free(gauge->root);
    free(gauge);
}
