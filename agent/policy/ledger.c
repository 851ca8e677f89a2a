#include "agent/policy/ledger.h"

#include "base/files.h"
#include "base/loop.h"
#include "base/text.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    LEDGER_FORMAT = 1,
    FILE_MAX_BYTES = 8 * 1024 * 1024,
    RESERVATIONS_MAX = 256
};

#define CANNOT_SAVE "the latest usage will not survive a restart: cannot write "

#define HOUR_MS UINT64_C(3600000)
#define DAY_MS (24 * HOUR_MS)
#define HOURS_KEPT_MS (8 * DAY_MS) /* older hours are added up to days */
#define RESERVATION_MAX_MS (366 * DAY_MS)

struct ledger {
    char *path;
    struct ledger_rows rows; /* sorted, and each once */
    uint64_t time_ms;        /* up to which `reservations` are in the rows */
    struct reservations reservations;
    char *fault;
    bool is_not_ours; /* the file must not be replaced */
};

static void copy_name(char *to, const char *name)
{
    memcpy(to, name, text_valid_size(name, strnlen(name, LEDGER_NAME_BYTES)));
}

struct ledger_names ledger_names_of(const char *device, const char *user)
{
    struct ledger_names names = { 0 };
    copy_name(names.device, device);
    copy_name(names.user, user);
    return names;
}

struct ledger_row *ledger_rows_at(struct ledger_rows *rows, uint64_t time_ms,
                                  const struct ledger_names *names)
{
    uint64_t start_ms = time_ms - time_ms % HOUR_MS;
    for (size_t i = rows->count; i-- && rows->items[i].start_ms == start_ms;)
        if (memcmp(&rows->items[i].names, names, sizeof *names) == 0)
            return &rows->items[i];
    array_push(rows, (struct ledger_row){ start_ms, HOUR_MS, *names });
    return &rows->items[rows->count - 1];
}

uint64_t ledger_first_part(uint64_t from_ms, uint64_t to_ms)
{
    return SMALLER(to_ms - from_ms, HOUR_MS - from_ms % HOUR_MS);
}

static void set_fault(struct ledger *ledger, char *fault)
{
    free(ledger->fault);
    ledger->fault = fault;
}

static void take_message(struct ledger *ledger, const Rrun__Ledger *message)
{
    ledger->time_ms = message->time_ms;
    for (size_t i = 0; i < message->n_rows; i++) {
        const Rrun__Usage *row = message->rows[i];
        array_push(&ledger->rows,
                   (struct ledger_row){ row->start_ms, row->length_ms,
                                        ledger_names_of(text_of(row->device), text_of(row->user)),
                                        row->jobs, row->busy_ms, row->device_ms, row->waited_ms,
                                        row->longest_wait_ms, row->reserved_ms });
    }
    for (size_t i = 0; i < message->n_reservations; i++) {
        const Rrun__Outage *open = message->reservations[i];
        array_push(
            &ledger->reservations,
            (struct reservation){ ledger_names_of(text_of(open->device), text_of(open->user)),
                                  open->until_ms });
    }
}

static void load(struct ledger *ledger)
{
    auto_buffer struct buffer file = { 0 };
    auto_arena struct arena arena = { 0 };
    struct error err;
    if (file_load(ledger->path, FILE_MAX_BYTES, &file, &err) < 0) {
        ledger->is_not_ours = err.code != ENOENT;
        if (ledger->is_not_ours)
            set_fault(ledger, xformat("%s; usage is kept only until a restart", err.text));
        return;
    }
    const Rrun__Ledger *message =
        message_unpack(&rrun__ledger__descriptor, buffer_text(&file), file.size, &arena, &err);
    ledger->is_not_ours = message && message->format > LEDGER_FORMAT;
    if (ledger->is_not_ours) {
        set_fault(ledger,
                  xformat("%s is from a newer rrun-agent; usage is kept only until a restart",
                          ledger->path));
    } else if (message && message->format && message->n_rows <= LEDGER_ROWS_MAX &&
               message->n_reservations <= RESERVATIONS_MAX) {
        take_message(ledger, message);
    } else {
        auto_free char *aside = xformat("%s.broken", ledger->path);
        (void)rename(ledger->path, aside);
        set_fault(ledger,
                  xformat("the ledger was damaged; it is now %s, and a new one has begun", aside));
    }
}

struct ledger *ledger_new(const char *path)
{
    loop_expect_off("reading the ledger");
    struct ledger *ledger = xalloc(sizeof *ledger);
    ledger->path = xstrdup(path);
    load(ledger);
    return ledger;
}

void ledger_free(struct ledger *ledger)
{
    if (!ledger)
        return;
    free(ledger->path);
    free(ledger->rows.items);
    free(ledger->reservations.items);
    free(ledger->fault);
    free(ledger);
}

static int compare_rows(const void *left, const void *right)
{
    const struct ledger_row *a = left, *b = right;
    if (a->start_ms != b->start_ms)
        return a->start_ms < b->start_ms ? -1 : 1;
    if (a->length_ms != b->length_ms)
        return a->length_ms < b->length_ms ? -1 : 1;
    return memcmp(&a->names, &b->names, sizeof a->names);
}

static void add_row(struct ledger_row *sum, const struct ledger_row *row)
{
    sum->jobs += row->jobs;
    sum->busy_ms += row->busy_ms;
    sum->device_ms += row->device_ms;
    sum->waited_ms += row->waited_ms;
    sum->longest_wait_ms = LARGER(sum->longest_wait_ms, row->longest_wait_ms);
    sum->reserved_ms += row->reserved_ms;
}

/* Old rows go by their number and not by their age, so a wrong clock erases nothing. */
static void tidy(struct ledger_rows *rows, uint64_t now_ms)
{
    array_each(row, rows) {
        uint64_t day_ms = row->start_ms - row->start_ms % DAY_MS;
        if (day_ms + DAY_MS + HOURS_KEPT_MS <= now_ms) {
            row->start_ms = day_ms;
            row->length_ms = DAY_MS;
        }
    }
    array_sort(rows, compare_rows);
    size_t count = 0;
    array_each(row, rows) {
        if (count && compare_rows(&rows->items[count - 1], row) == 0)
            add_row(&rows->items[count - 1], row);
        else
            rows->items[count++] = *row;
    }
    rows->count = SMALLER(count, (size_t)LEDGER_ROWS_MAX);
    if (rows->count < count)
        memmove(rows->items, rows->items + count - rows->count, rows->count * sizeof *rows->items);
}

static void count_reservation(struct ledger *ledger, const struct reservation *reservation,
                              uint64_t now_ms)
{
    uint64_t to_ms = SMALLER(now_ms, reservation->until_ms),
             from_ms = LARGER(ledger->time_ms, to_ms - SMALLER(to_ms, RESERVATION_MAX_MS));
    for (uint64_t part_ms; from_ms < to_ms; from_ms += part_ms) {
        /* Days at a time, where tidy() would make days of them. */
        bool is_old_day = from_ms % DAY_MS == 0 && from_ms + DAY_MS + HOURS_KEPT_MS <= to_ms;
        part_ms = is_old_day ? DAY_MS : ledger_first_part(from_ms, to_ms);
        array_push(&ledger->rows,
                   (struct ledger_row){ from_ms - from_ms % HOUR_MS, HOUR_MS, reservation->names,
                                        .reserved_ms = part_ms });
    }
}

void ledger_enter(struct ledger *ledger, const struct ledger_rows *rows,
                  const struct reservations *reservations, uint64_t now_ms)
{
    loop_expect_off("adding to the ledger");
    array_each(row, rows)
        array_push(&ledger->rows, *row);
    array_each(reservation, &ledger->reservations)
        count_reservation(ledger, reservation, now_ms);
    ledger->time_ms = now_ms;
    ledger->reservations.count = 0;
    array_each(reservation, reservations)
        array_push(&ledger->reservations, *reservation);
    tidy(&ledger->rows, now_ms);
}

static Rrun__Usage *describe_row(const struct ledger_row *row, struct arena *arena)
{
    Rrun__Usage usage = RRUN__USAGE__INIT;
    usage.start_ms = row->start_ms;
    usage.length_ms = row->length_ms;
    usage.device = bytes_copy(arena, row->names.device);
    usage.user = bytes_copy(arena, row->names.user);
    usage.jobs = row->jobs;
    usage.busy_ms = row->busy_ms;
    usage.device_ms = row->device_ms;
    usage.waited_ms = row->waited_ms;
    usage.longest_wait_ms = row->longest_wait_ms;
    usage.reserved_ms = row->reserved_ms;
    return arena_copy(arena, &usage, sizeof usage);
}

Rrun__Ledger *ledger_describe(const struct ledger *ledger, uint64_t since_ms, struct arena *arena)
{
    Rrun__Ledger message = RRUN__LEDGER__INIT;
    message.format = LEDGER_FORMAT;
    message.time_ms = ledger->time_ms;
    message.rows = arena_new(arena, Rrun__Usage *, ledger->rows.count);
    array_each(row, &ledger->rows)
        if (row->start_ms + row->length_ms > since_ms)
            message.rows[message.n_rows++] = describe_row(row, arena);
    message.reservations = arena_new(arena, Rrun__Outage *, ledger->reservations.count);
    array_each(reservation, &ledger->reservations) {
        Rrun__Outage open = RRUN__OUTAGE__INIT;
        open.device = bytes_copy(arena, reservation->names.device);
        open.user = bytes_copy(arena, reservation->names.user);
        open.until_ms = reservation->until_ms;
        message.reservations[message.n_reservations++] = arena_copy(arena, &open, sizeof open);
    }
    message.fault = bytes_copy(arena, ledger->fault);
    return arena_copy(arena, &message, sizeof message);
}

void ledger_save(struct ledger *ledger)
{
    if (ledger->is_not_ours)
        return;
    auto_arena struct arena arena = { 0 };
    auto_buffer struct buffer file = { 0 };
    Rrun__Ledger *message = ledger_describe(ledger, 0, &arena);
    message->fault = bytes_of(NULL);
    message_pack(&message->base, &file);
    if (file_replace_durably(ledger->path, file.data, file.size, 0644) < 0)
        set_fault(ledger, xformat(CANNOT_SAVE "%s: %s", ledger->path, strerror(errno)));
    else if (ledger->fault && string_after(ledger->fault, CANNOT_SAVE))
        set_fault(ledger, NULL);
}

const char *ledger_fault(const struct ledger *ledger)
{
    return ledger->fault;
}
