/* Who has used and reserved which device, by the hour, and the file that keeps that. Nothing here
 * is for a loop: meter.h works on a ledger from a thread. */
#pragma once

#include "proto/message.h"

enum {
    LEDGER_NAME_BYTES = 64, /* a longer name is cut */
    LEDGER_ROWS_MAX = 40000 /* with such names, they still fit in a frame */
};

/* Whom a row or a reservation is about. The device is "" for jobs that hold none. */
struct ledger_names {
    char device[LEDGER_NAME_BYTES + 1], user[LEDGER_NAME_BYTES + 1];
};

/* As the message Usage. */
struct ledger_row {
    uint64_t start_ms, length_ms;
    struct ledger_names names;
    uint64_t jobs, busy_ms, device_ms, waited_ms, longest_wait_ms, reserved_ms;
};

struct ledger_rows {
    struct ledger_row *items;
    size_t count, capacity;
};

struct reservation {
    struct ledger_names names;
    uint64_t until_ms;
};

struct reservations {
    struct reservation *items;
    size_t count, capacity;
};

struct ledger_names ledger_names_of(const char *device, const char *user);
/* The row for the hour of `time_ms`. It may repeat an earlier one, which ledger_enter() mends. This
 * one is quick enough for a loop. */
struct ledger_row *ledger_rows_at(struct ledger_rows *rows, uint64_t time_ms,
                                  const struct ledger_names *names) NEVER_NULL;
/* How much of the time from `from_ms` to `to_ms` lies in the hour of `from_ms`. */
uint64_t ledger_first_part(uint64_t from_ms, uint64_t to_ms);

/* Reads the file, if there is one. A damaged one is set aside. */
struct ledger *ledger_new(const char *path) NEVER_NULL;
/* Takes NULL. */
void ledger_free(struct ledger *ledger);
/* Adds the rows, counts the reservations of the last call up to `now_ms`, and keeps these. */
void ledger_enter(struct ledger *ledger, const struct ledger_rows *rows,
                  const struct reservations *reservations, uint64_t now_ms);
void ledger_save(struct ledger *ledger);
/* What is wrong with the file, for people, or NULL. */
const char *ledger_fault(const struct ledger *ledger);
/* The rows that end after `since_ms`. The message lives in `arena` alone. */
Rrun__Ledger *ledger_describe(const struct ledger *ledger, uint64_t since_ms, struct arena *arena);
