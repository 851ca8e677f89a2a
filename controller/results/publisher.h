/* Takes each of a run's events, with its secrets masked, to the console, --json, the journal and
 * the history, and then forgets it. Events keep their order, and wait for the work on their logs.
 */
#pragma once

#include "controller/results/console.h"
#include "controller/results/reports.h"
#include "controller/results/store/history.h"
#include "controller/results/store/journal.h"

/* All of it outlives the publisher. */
struct publisher_setup {
    struct console *console;
    struct reports *reports;
    struct journal *journal;
    struct history *history; /* NULL if it is to hear of no result */
    const struct log_rules *log_rules;
    struct watch *on_room; /* a timer that is run when the publisher is no longer full */
};

/* One step of the run's output. */
struct output_entry {
    char *said;               /* for stderr, or NULL */
    json_t *event;            /* or NULL */
    struct logbooks logbooks; /* of a result */
};

struct publisher *publisher_new(struct publisher_setup setup) NEVER_NULL;
/* The workers of the log rules must have finished. */
void publisher_free(struct publisher *publisher);

/* Takes over what the entry holds. Whoever reads a result may open its logs at once, so it waits
 * for the work on them, and all later output waits for it. */
void publisher_add(struct publisher *publisher, struct output_entry entry);
/* Whether so many entries wait that their writer should stop making more. */
bool publisher_is_full(const struct publisher *publisher);

/* These do not wait their turn. The first takes over the event. */
void publisher_write(struct publisher *publisher, json_t *event);
void publisher_say(const struct publisher *publisher, const char *text);
/* The same, unless the console is quiet. */
void publisher_warn(const struct publisher *publisher, const char *text);
/* Writes the lines of the journal that were left to share a write. */
void publisher_flush(const struct publisher *publisher);
