/* What every report says about a run as a whole. */
#pragma once

#include "controller/results/formats/explanations.h"
#include "controller/results/store/runs.h"

enum {
    CRASH_GROUP_NAMED = 3
};

/* Failures with the same top frames. */
struct crash_group {
    char *signature;
    size_t count;
    struct strings first_tests, first_places;
    size_t shown; /* for a report's own use */
};

struct overview {
    const struct run *run;
    char *title;
    char *commit; /* NULL if it is not known */
    double started, ended;
    size_t counts[STATUS_COUNT], total;
    size_t failures;    /* results that make the run fail */
    bool lacks_results; /* a call still runs or was killed, or its journal is damaged */
    struct strings notices;
    struct explanations explanations;
    ARRAY(struct crash_group *) crashes; /* the largest first */
    struct crash_index *crash_index;
};

int overview_read(struct overview *overview, const struct run *run, struct error *err);
void overview_clear(struct overview *overview);
#define auto_overview __attribute__((cleanup(overview_clear)))

struct crash_group *overview_crash_of(const struct overview *overview, const json_t *result);
/* As a suite's. A run that is empty or has not ended is one with no verdict. */
int overview_exit_code(const struct overview *overview);
/* Whether every test was skipped. That does not fail a run, but must not read as a pass. */
bool overview_ran_nothing(const struct overview *overview);
/* "PASSED", "FAILED", "NOTHING RAN", or "INCOMPLETE" if tests have no verdict. */
const char *overview_word(const struct overview *overview) NEVER_NULL;
/* The same for JSON, spelled as a status is: "nothing-ran". */
const char *overview_name(const struct overview *overview) NEVER_NULL;
uint64_t overview_duration_ms(const struct overview *overview);
/* "1990 pass, 9 fail, 1 crash" */
char *overview_counts(const struct overview *overview) NEVER_NULL;
/* "FAILED: 2000 tests in 3.2 s: " and the counts. */
char *overview_verdict(const struct overview *overview) NEVER_NULL;

/* Calls `visit` with each result. Without `with_passes` it may leave plain passes out. */
void overview_each(const struct overview *overview, bool with_passes, event_visitor *visit,
                   void *context);

/* 2026-01-31T12:00:00, in UTC. */
struct timestamp {
    char text[32];
};
struct timestamp timestamp_of(double seconds);
