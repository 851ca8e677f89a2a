/* What happens to a run's results: raw logs, the console, reports and history. Commands that run
 * tests need only this header. Whatever is passed in is copied, and any text may be NULL.
 *
 *     results_open
 *         results_new_logbook    for each attempt
 *         results_add            once a test's verdict is final
 *     results_close
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/strings.h"
#include "controller/results/logbook.h"

/* What a user can set. Zero is the default of each. */
struct results_options {
    char *json, *junit, *html; /* "-" is stdout */
    char *run_name;            /* calls with the same name add to one run */
    char *history;             /* the history file, if it is not the one in `folder` */
    char *commit;              /* what is tested, if not the commit of the checkout */
    uint64_t log_limit_bytes;  /* of each stream of an attempt */
    int64_t keep_runs;
};

enum results_console {
    CONSOLE_SUITE,    /* progress, a line for each result, the failures' output and a summary */
    CONSOLE_PROGRESS, /* only a terminal's progress line and the notices: the caller sums up */
    CONSOLE_SILENT,   /* nothing but warnings: the streams belong to the program */
};

struct results_setup {
    const struct results_options *options;
    const char *folder; /* the controller's state folder, or NULL if there is none */
    const char *title;  /* what is run, for people: "test build/tests" */
    const char *suite;  /* runs with the same text here are runs of one suite; NULL: the title */
    const char *image;  /* of every result; NULL if each has its own among its `vary` */
    const struct strings *secrets; /* the names given to --secret: their values are masked */
    enum results_console console;
    bool quiet, verbose;
    bool outside_rates; /* keep the run out of history, as a hunt would skew its failure rates */
};

/* Fails if a report cannot be written where it was asked for. Stores nothing until there is
 * something to store, so it is cheap to open for the history alone and then cancel. */
struct results *results_open(const struct results_setup *setup, struct error *err);
/* Fails if a report would overwrite one of these files, which the run reads. */
int results_spare(const struct results *results, const struct strings *paths, struct error *err);
/* Prints the summary, writes the reports, updates history and frees `results`. Gives the suite's
 * exit code: 125 if a test was lost or a report could not be written, else 1 if a test was not as
 * expected, else 0. Every attempt must have been added or discarded. */
int results_close(struct results *results);
/* Frees `results` with no summary and no reports, as after a usage error or --list. */
void results_cancel(struct results *results);

/* How many results are due in all, and how many tests run now. Call either as often as
 * you like. */
void results_set_total(struct results *results, size_t total);
void results_set_running(struct results *results, size_t running);
/* Shown at the end of the progress line, such as "waiting for a free GPU". NULL removes it. */
void results_set_activity(struct results *results, const char *text);

/* say(), but it keeps out of the progress line's way. */
void results_say(struct results *results, const char *format, ...) PRINTF(2, 3);
/* Something that nobody should miss, such as a hole in coverage or a banned device. It is said at
 * once, and again in the summary and in every report. `kind` is one word, for scripts. */
void results_notice(struct results *results, const char *kind, const char *format, ...)
    PRINTF(3, 4);
/* Writes a further line of --json. Takes over `fields`, a JSON object. */
void results_event(struct results *results, const char *kind, struct json_t *fields);
/* For a caller's own output, such as a table: on stdout, or on stderr if a report goes to stdout.
 * Leaves `text` empty. */
void results_print(struct results *results, struct buffer *text);
/* Off the loop: waits until that is written, and gives 0 or the errno value of a failure. A reader
 * that has left is none. */
int results_flush(struct results *results);

/* Nothing here makes a running loop wait: what a reader or the disk has not taken stays in memory.
 * While this is true, start no job and add no results but those of running ones. */
bool results_are_behind(struct results *results);
/* The callback runs on the loop when results_are_behind() was true and no longer is. */
void results_on_caught_up(struct results *results, void (*callback)(void *context), void *context);

/* Off the loop: reads from history what the test usually takes, and with `with_cases` the same
 * for every test named "TEST/...". */
void results_recall(struct results *results, const char *test, bool with_cases);
/* What was recalled of the test, or 0. */
uint64_t results_expected_ms(struct results *results, const char *test);
/* The same of its `gpu_memory_bytes`: the peak of its latest attempts. If it was ever measured,
 * that is at least 1. */
uint64_t results_expected_gpu_bytes(struct results *results, const char *test);
/* Off the loop: history_past(), which does not know this run yet. A fault is only a warning. */
void results_past(struct results *results, const char *test, struct json_t *passes,
                  struct json_t *failures);
/* Off the loop: this call's part of the run, with every event so far. */
const struct run *results_run(struct results *results);
/* From history: the tests that failed or were lost in the suite's last run, sorted. Fails if no
 * run of it is known to its end. Ask before results_set_total(). */
int results_last_failures(struct results *results, struct strings *tests, struct error *err);

struct logbook *results_new_logbook(struct results *results, const char *test);

/* A test's one verdict, for one cell and repeat. */
struct result {
    const char *test;
    enum status status;
    const char *reason;         /* NULL: the deciding attempt's */
    const char *cell;           /* the kind, host or device that --each chose */
    const struct strings *vary; /* NAME=VALUE each */
    unsigned repeat;            /* from 1; 0 if tests are not repeated */
    const struct strings *labels;
    bool tolerated;  /* it is STATUS_XPASS, and that does not fail the run */
    bool unexpected; /* it is STATUS_FLAKY, and that fails the run */
    bool left;       /* the run stopped before it: among the last failures, whatever its status */
};

struct logbooks {
    struct logbook **items;
    size_t count, capacity;
};

/* Takes over the ended logbooks of its attempts, in order; none if it never started. The last
 * decides: the result's host, device, logs and duration are its. */
void results_add(struct results *results, const struct result *result, struct logbooks logbooks);
/* Tells of a failure whose test has no verdict yet. `logbook` is NULL, or has ended and then gives
 * the status and the place. It stays the caller's. */
void results_show_open(struct results *results, const struct result *result,
                       const struct logbook *logbook);
