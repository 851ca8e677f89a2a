/* What happens to a run's results: raw logs, the console, reports and history. Commands that run
 * tests need only this header. Whatever is passed in is copied, and any text may be NULL.
 *
 *     results_open
 *         attempt_begin, attempt_write..., attempt_end     for each try at a test
 *         results_add                                      once a test's verdict is final
 *     results_close
 */
#pragma once

#include "base/error.h"
#include "base/strings.h"
#include "controller/model/status.h"
#include "proto/message.h"

struct json_t;

/* What a user can set. Zero is the default of each. */
struct results_options {
    char *json, *junit, *html; /* "-" is stdout */
    char *run_name;            /* calls with the same name add to one run */
    char *history;             /* the history file, if it is not the one in `folder` */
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
void results_event(struct results *results, const char *event, struct json_t *fields);
/* For a caller's own output, such as a table: clears the progress line, and gives stdout, or
 * stderr if a report goes to stdout. */
int results_output_fd(struct results *results);

/* From history: how long the test usually takes, or 0 if that is not known. */
uint64_t results_expected_ms(struct results *results, const char *test);
/* From history: the tests that failed or were lost in the suite's last run, sorted. Fails if no
 * run of it is known to its end. Ask before results_set_total(). */
int results_last_failures(struct results *results, struct strings *tests, struct error *err);

enum attempt_stream {
    ATTEMPT_STDOUT,
    ATTEMPT_STDERR
};

/* How one try at a test ended. Only `status` is needed. */
struct attempt_end {
    enum status status; /* before expectations: never STATUS_XFAIL, STATUS_XPASS or STATUS_FLAKY */
    const char *reason;
    const char *host, *job;
    const char *address;      /* what `-H` takes to reach the host from elsewhere; NULL: `host` */
    const char *device;       /* the ids of those it held, between commas */
    const Rrun__Hello *hello; /* the host's */
    const Rrun__Exit *exit;   /* gives the wait status, duration, notes, variables and evidence */
    const struct strings *notes; /* NULL: those in `exit` */
    /* For a case that shared its process with others, and did not end with it: `exit` then gives
     * only the variables. */
    bool in_batch;
    uint64_t duration_us; /* 0: the one in `exit` */
    uint64_t started_ms;  /* by clock_ms(); 0: its duration ago */
};

/* Costs no system call until there is output. */
struct attempt *attempt_begin(struct results *results, const char *test);
/* Adds to the raw log, which keeps the head and the tail of a stream that is over the limit. */
void attempt_write(struct attempt *attempt, enum attempt_stream stream, const void *data,
                   size_t size);
/* Where the files that the test wrote belong. Its parent exists; whoever has a file makes it.
 * NULL if nothing can be stored. */
const char *attempt_folder(struct attempt *attempt);
void attempt_end(struct attempt *attempt, const struct attempt_end *end);
/* Changes an ended attempt's status. STATUS_LOST keeps it from counting against the test, as when
 * its failure turns out to be the device's or a neighbour's. */
void attempt_revise(struct attempt *attempt, enum status status, const char *reason);
/* Frees an attempt that will be in no result, ended or not, and removes its logs. */
void attempt_discard(struct attempt *attempt);

/* A test's one verdict, for one cell and repeat. */
struct result {
    const char *test;
    enum status status;
    const char *reason;         /* NULL: the deciding attempt's */
    const char *cell;           /* the kind, host or device that --each chose */
    const struct strings *vary; /* NAME=VALUE each */
    unsigned repeat;            /* from 1; 0 if tests are not repeated */
    const struct strings *labels;
    bool unexpected; /* it is STATUS_FLAKY, and that fails the run */
    bool left;       /* the run stopped before it: among the last failures, whatever its status */
    /* Ended ones, in order; none if it never started. The last decides: the result's host, device,
     * logs and duration are its. results_add() frees them, but not this array. */
    struct attempt *const *attempts;
    size_t attempt_count;
};

void results_add(struct results *results, const struct result *result);
