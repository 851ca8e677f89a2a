/* The course of one test with one set of --vary values on one model of device: its tracks on all
 * hosts, taken together. Each kind of trend is found in courses. */
#pragma once

#include "controller/results/store/event.h"
#include "controller/results/store/past.h"

enum {
    DAY_S = 86400
};

struct course {
    const struct past_tests *past;
    const struct past_track *items; /* its tracks */
    size_t count;
    ARRAY(struct past_day) days; /* added up, oldest first */
    struct past_day total;       /* with the undated attempts */
    int64_t last_day;
};

/* The course that begins at that track. */
struct course course_at(const struct past_tests *past, size_t first_track);
void course_clear(struct course *course);

/* A `trend` event with the test, `vary` and `model`, and the `days` for a plot. */
json_t *course_event(const struct course *course, const char *kind);

struct numbers {
    double *items;
    size_t count, capacity;
};
/* Of at least one value. */
double median_of(const double *values, size_t count);
/* "2026-01-31" */
char *date_of_day(int64_t day) NEVER_NULL;
/* Adds "at 4be1c07 (run nightly-7)", or just "in run nightly-7". */
void run_describe(const struct past_run *run, struct buffer *out);
