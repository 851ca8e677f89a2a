/* Turns one process's output into marks, which are alike for all frameworks, and the rest. */
#pragma once

#include "controller/model/status.h"
#include "controller/sources/frameworks/framework.h"
#include "controller/sources/frameworks/lines.h"

/* Pids as the test sees them. They wrap around, so `last` may be the smaller. */
struct pid_range {
    int first, last;
};

struct mark {
    enum mark_kind {
        MARK_RUN_BEGAN,
        MARK_CASE_BEGAN, /* `key` */
        /* `key`, `status` and perhaps `reason`. Any status will do but flaky and oom. With lost, a
         * case that had company runs again alone. */
        MARK_CASE_ENDED,
        MARK_RUN_ENDED,
        /* In place of MARK_RUN_ENDED: the process ends itself, since the case that has just ended
         * spoilt it. How it then ends does not count, and that case gets the job's stacks. */
        MARK_RUN_STOPPED,
        /* What looked like marks may have been a case's own output. A case that ran alone is then
         * judged by its exit code. */
        MARK_DOUBT,
        MARK_CASES_WANTED, /* see ORDER_FED */

        MARK_RUN_EMPTY,     /* in place of MARK_RUN_BEGAN: no case was chosen */
        MARK_CASE_REPORTED, /* `key` and `status`, in a report that follows the run */
        MARK_SKIP_REASON,   /* `reason`, for the skip of a case or of all that follow */
        MARK_FAILURE,       /* a failure's message, which between cases belongs to none */
        /* The set-up or tear-down around the cases whose keys start with `key`. */
        MARK_FIXTURE_FAILED,
    } kind;
    const char *key, *reason; /* either may be NULL; they last only for the call */
    enum status status;
    struct pid_range pids; /* of the processes that an ended case started; zero if not known */
    bool is_lenient_xpass; /* a pass that is shown as xpass, but fails nothing */
};

/* The caller sets all up to `context`, and zeroes the rest. */
struct case_reader {
    const struct framework *framework;
    const struct test *const *cases; /* that the process was asked for */
    size_t count;
    /* A heading is what the framework itself says of the whole run. */
    void (*on_output)(void *context, const char *data, size_t size, bool is_heading);
    void (*on_mark)(void *context, const struct mark *mark);
    void *context;

    void *state; /* the framework's */
    struct lines lines;
};

void reader_feed(struct case_reader *reader, const char *data, size_t size);
/* Reads what is left, and frees the memory. A second call does nothing. */
void reader_finish(struct case_reader *reader);

/* For frameworks. A case's output goes between its two marks. */
void reader_output(struct case_reader *reader, const char *data, size_t size);
void reader_heading(struct case_reader *reader, const char *data, size_t size);
void reader_mark(struct case_reader *reader, struct mark mark);
