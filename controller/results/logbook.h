/* What is stored of one attempt: its raw logs, the files that it wrote, and its fields in a result.
 * attempt/ fills it in, and results_add() takes it over. */
#pragma once

#include "base/strings.h"
#include "controller/model/status.h"
#include "proto/flow.h"

struct json_t;

struct log_rules {
    uint64_t limit_bytes;
    struct strings secret_values;
    struct workers *workers; /* one thread, which rearranges long logs and removes folders */
};

enum log_stream {
    LOG_STDOUT,
    LOG_STDERR
};

/* How an attempt ended. Only `status` is needed. */
struct logbook_end {
    enum status status; /* before rules and retries, so never STATUS_FLAKY */
    const char *reason;
    const char *host, *job;
    const char *address;      /* what `-H` takes to reach the host from elsewhere; NULL: `host` */
    const char *device;       /* the ids of those it held, between commas */
    const Rrun__Hello *hello; /* the host's */
    const Rrun__Exit *exit;   /* gives the wait status, duration, notes, variables and evidence */
    const struct strings *notes;           /* NULL: those in `exit` */
    const struct strings *repro_arguments; /* in place of the job's; may be empty or NULL */
    /* For a case that shared its process with others, and did not end with it: `exit` then gives
     * only the variables. */
    bool in_batch;
    uint64_t duration_us; /* 0: the one in `exit` */
    uint64_t started_ms;  /* by clock_ms(); 0: its duration ago */
};

/* Takes over `stem`, the path that its files' names start with, or NULL to store none. The rules
 * must outlive the logbook. Costs no system call until there is output. */
struct logbook *logbook_new(char *stem, const struct log_rules *rules);
/* Adds to the raw log, which keeps the head and the tail of a stream that is over the limit. */
void logbook_write(struct logbook *logbook, enum log_stream stream, const void *data, size_t size);
/* As mask_cut_text(), for a part of the output that a reason is to quote. */
void logbook_mask_quote(const struct logbook *logbook, char *text, size_t size);
/* How little of a stream is enough for its log. */
struct flow_excerpt logbook_excerpt(struct logbook *logbook, enum log_stream stream);
/* Where the files that the test wrote belong. Its parent exists; whoever has a file makes it.
 * NULL if nothing can be stored. */
const char *logbook_folder(struct logbook *logbook);
void logbook_end(struct logbook *logbook, const struct logbook_end *end);
/* Changes the status, after logbook_end(). */
void logbook_revise(struct logbook *logbook, enum status status, const char *reason);
/* Its fields, after logbook_end(). */
const struct json_t *logbook_fields(const struct logbook *logbook);
/* Frees it, ended or not, and removes its files. Takes NULL. */
void logbook_discard(struct logbook *logbook);

/* logbook_end() may give the rules' workers something to do. The rest must wait for that. */

/* What it ran on, as text, or NULL. */
const char *logbook_fingerprint(const struct logbook *logbook);
/* The errno value with which one of its logs was cut short, or 0. */
int logbook_error(const struct logbook *logbook);
/* Frees it, keeps its files, and gives its fields. */
struct json_t *logbook_close(struct logbook *logbook);
