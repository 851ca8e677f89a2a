/* What people see while tests run. A terminal gets one line of progress that is drawn over, and
 * above it the results that are not as expected. Anything else gets a line for each result.
 * Unless it is silent, it also carries what say() prints, which then never waits for a reader. */
#pragma once

#include "controller/results/outlet.h"
#include "controller/results/results.h"
#include "controller/results/store/event.h"

struct console {
    struct outlet outlet;
    struct outlet errors; /* for say(); closed if stderr is the stream of `outlet` */
    enum results_console kind;
    bool quiet, verbose, is_terminal, colour;
    size_t counts[STATUS_COUNT], done, total, running;
    char *activity;
    uint64_t opened_ms, printed_ms;
    bool progress_is_shown;
    struct watch timer;
};

bool console_has_colour(int fd);
void console_open(struct console *console, int fd, const struct results_setup *setup);
void console_add_result(struct console *console, const json_t *result);
/* A failed attempt whose test has no verdict yet. */
void console_add_open(struct console *console, const json_t *attempt);
/* Takes the progress line away, so that something else can be printed. It comes back by itself. */
void console_make_room(struct console *console);
void console_close(struct console *console);
