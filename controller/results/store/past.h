/* The history of many tests, read into memory in one go so that its file is not held for long. A
 * track is one test with one set of --vary values, on one model of device in one host. */
#pragma once

#include "base/memory.h"

struct database;

enum {
    TIMES_KEPT = 20 /* of each track */
};

struct past_run {
    int64_t id, day;
    const char *name, *commit; /* the commit may be "" */
};

/* A last pass, or a failure. Without a `run` it is not known. */
struct past_attempt {
    const struct past_run *run;
    int64_t time_ms;
    const char *job, *device, *driver, *status, *cause;
    bool is_in_streak;
};

/* What a track did on one day, counted from 1970 in UTC. */
struct past_day {
    int32_t day;
    uint32_t first_run, passes, failures;
    /* These three count on the day of the pass that followed: the failures of streaks that were not
     * long, the streaks that were short, and the failures that a pass of the same run followed. */
    uint32_t flakes, recoveries, retried;
    float passes_ms; /* added up */
};

struct past_time {
    uint32_t run, ms;
};

struct past_track {
    int64_t id;
    const char *test, *vary, *model, *host; /* `vary` is a JSON object, or "" */
    int64_t last_day;
    struct past_attempt pass;
    unsigned streak;                     /* failures since its last pass */
    ARRAY(struct past_attempt) failures; /* the latest and the first of the streak, oldest first */
    ARRAY(struct past_day) days;         /* oldest first */
    struct past_time *times;             /* of a pass in each of its latest runs, oldest first */
    size_t time_count;
    struct past_day undated; /* attempts that an older rrun has entered, which have no times */
    bool has_ever_passed;
};

struct past_tests {
    struct arena arena;
    ARRAY(struct past_run) runs;     /* by id */
    ARRAY(struct past_track) tracks; /* by test, vary, model and host */
};

void past_read(struct past_tests *past, struct database *database, int64_t first_day);
/* NULL if it is not known. */
const struct past_run *past_find_run(const struct past_tests *past, int64_t id);
void past_clear(struct past_tests *past);
#define auto_past __attribute__((cleanup(past_clear)))
