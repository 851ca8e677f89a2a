#include "agent/policy/meter.h"

#include "agent/policy/audit.h"
#include "agent/policy/ledger.h"
#include "base/clock.h"
#include "base/path.h"
#include "base/work.h"

#include <stdlib.h>

enum {
    SAVE_AFTER_MS = 60 * 1000
};

struct meter {
    struct queue *queue;
    const struct holds *holds;
    struct ledger_rows rows;          /* not yet handed to the lane */
    struct reservations reservations; /* as the lane last heard of them */
    struct watch save;                /* armed while anything is unsaved or running */
    char *logged_fault;

    /* The lane has one thread, which owns these. */
    struct workers *lane;
    char *path;
    struct ledger *ledger; /* NULL until it is needed */
};

/* One piece of the lane's work. */
struct delivery {
    struct meter *meter;
    uint64_t now_ms;
    struct ledger_rows rows;
    struct reservations reservations;
    char *fault;

    /* It saves the ledger, unless it has a reader. */
    meter_reader *reader;
    void *context;
    uint64_t span_ms;
    struct arena arena;
    Rrun__Ledger *message;
};

static void count_on(struct meter *meter, const struct ticket *ticket, const char *device,
                     unsigned held, unsigned total, uint64_t length_ms)
{
    struct ledger_names names = ledger_names_of(device, ticket->turn.user->name);
    uint64_t to_ms = clock_wall_ms(), from_ms = to_ms - SMALLER(length_ms, to_ms);
    if (!ticket->counted_until_ms) {
        struct ledger_row *row = ledger_rows_at(&meter->rows, from_ms, &names);
        row->jobs++;
        row->waited_ms += ticket->waited_ms;
        row->longest_wait_ms = LARGER(row->longest_wait_ms, ticket->waited_ms);
    }
    for (uint64_t part_ms; from_ms < to_ms; from_ms += part_ms) {
        struct ledger_row *row = ledger_rows_at(&meter->rows, from_ms, &names);
        part_ms = ledger_first_part(from_ms, to_ms);
        row->busy_ms += part_ms;
        row->device_ms += held < total ? (part_ms * held + total / 2) / total : part_ms;
    }
}

static void save_later(struct meter *meter)
{
    if (!meter->save.armed)
        watch_after(&meter->save, SAVE_AFTER_MS);
}

void meter_count(struct meter *meter, struct ticket *ticket)
{
    if (!meter)
        return;
    const struct claim *claim = &ticket->claim;
    const struct slots *slots = &meter->queue->slots;
    const struct devices *devices = meter->queue->devices;
    uint64_t now_ms = clock_ms(),
             length_ms = now_ms - LARGER(ticket->state_since_ms, ticket->counted_until_ms);
    for (size_t i = 0; i < devices->list.count; i++)
        if (device_set_has(claim->held, i))
            count_on(meter, ticket, devices->list.items[i].id, claim->shares_held[i],
                     slots->shares[i], length_ms);
    if (!claim->held)
        count_on(meter, ticket, "", claim->slots_held, slots->total, length_ms);
    ticket->counted_until_ms = now_ms;
    save_later(meter);
}

void meter_on_queue_changed(struct meter *meter)
{
    if (meter && !TAILQ_EMPTY(&meter->queue->waiting))
        save_later(meter);
}

/* One for each device that is reserved, by itself or with the host. A host with no device counts as
 * the device "". */
static struct reservations list_reservations(const struct holds *holds)
{
    struct reservations list = { 0 };
    const struct hold *of_host = holds_find(holds, RRUN__OUTAGE__KIND__RESERVED, WHOLE_HOST);
    size_t count = holds->devices->list.count;
    for (size_t i = 0; i < LARGER(count, 1); i++) {
        const struct hold *hold = holds_find(holds, RRUN__OUTAGE__KIND__RESERVED, (int)i);
        if (!hold || (of_host && of_host->until_ms > hold->until_ms))
            hold = of_host;
        const char *device = count ? holds->devices->list.items[i].id : "";
        if (hold)
            array_push(&list,
                       (struct reservation){ ledger_names_of(device, hold->user), hold->until_ms });
    }
    return list;
}

static void enter(void *context)
{
    struct delivery *delivery = context;
    struct meter *meter = delivery->meter;
    if (!meter->ledger)
        meter->ledger = ledger_new(meter->path);
    ledger_enter(meter->ledger, &delivery->rows, &delivery->reservations, delivery->now_ms);
    uint64_t since_ms = delivery->now_ms - SMALLER(delivery->span_ms, delivery->now_ms);
    if (delivery->reader)
        delivery->message = ledger_describe(meter->ledger, since_ms, &delivery->arena);
    else
        ledger_save(meter->ledger);
    if (ledger_fault(meter->ledger))
        delivery->fault = xstrdup(ledger_fault(meter->ledger));
}

static void on_entered(void *context)
{
    auto_free struct delivery *delivery = context;
    struct meter *meter = delivery->meter;
    if (delivery->fault && !string_is(delivery->fault, meter->logged_fault))
        audit("%s", delivery->fault);
    free(meter->logged_fault);
    meter->logged_fault = delivery->fault;
    free(delivery->rows.items);
    free(delivery->reservations.items);
    if (delivery->reader)
        delivery->reader(delivery->context, delivery->message);
    arena_clear(&delivery->arena);
}

static void deliver(struct meter *meter, struct delivery parts)
{
    struct ticket *ticket;
    TAILQ_FOREACH(ticket, &meter->queue->running, in_queue)
        meter_count(meter, ticket);
    struct delivery *delivery = xalloc(sizeof *delivery);
    *delivery = parts;
    delivery->meter = meter;
    delivery->now_ms = clock_wall_ms();
    delivery->rows = meter->rows;
    meter->rows = (struct ledger_rows){ 0 };
    delivery->reservations = list_reservations(meter->holds);
    work_submit(meter->lane, enter, on_entered, delivery);
}

static void save(void *context)
{
    deliver(context, (struct delivery){ 0 });
}

static bool are_alike(const struct reservations *a, const struct reservations *b)
{
    for (size_t i = 0; i < a->count && a->count == b->count; i++)
        if (a->items[i].until_ms != b->items[i].until_ms ||
            memcmp(&a->items[i].names, &b->items[i].names, sizeof a->items[i].names) != 0)
            return false;
    return a->count == b->count;
}

/* The file names the reservations in force, so their time counts even while the daemon is down. */
void meter_on_holds_changed(struct meter *meter)
{
    if (!meter)
        return;
    struct reservations now = list_reservations(meter->holds);
    if (!are_alike(&now, &meter->reservations))
        save(meter);
    free(meter->reservations.items);
    meter->reservations = now;
}

void meter_read(struct meter *meter, uint64_t span_ms, meter_reader *done, void *context)
{
    deliver(meter, (struct delivery){ .reader = done, .context = context, .span_ms = span_ms });
}

struct meter *meter_new(const char *state_dir, struct queue *queue, const struct holds *holds)
{
    struct meter *meter = xalloc(sizeof *meter);
    *meter = (struct meter){ queue, holds, .lane = workers_new(1),
                             .path = path_join(state_dir, "ledger") };
    watch_init_timer(&meter->save, save, meter);
    return meter;
}

void meter_free(struct meter *meter)
{
    if (!meter)
        return;
    if (meter->save.armed)
        save(meter);
    workers_free(meter->lane);
    watch_clear(&meter->save);
    ledger_free(meter->ledger);
    free(meter->reservations.items);
    free(meter->logged_fault);
    free(meter->path);
    free(meter);
}
