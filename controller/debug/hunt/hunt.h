/* Runs one program many times in each cell, and counts how it ends. */
#pragma once

#include "controller/attempt/matrix.h"
#include "controller/cli/call.h"
#include "controller/debug/statistics.h"
#include "controller/results/results.h"

struct hunt_cell {
    const struct cell *cell;
    struct tally tally;
    unsigned begun, skips;
    bool given_up;
};

/* Runs that ended alike, and the first of them. */
struct ending {
    const char *what;
    unsigned count;
    const char *job, *repro; /* JOB@HOST and the repro line; NULL if it has no record */
};

struct hunt {
    /* The caller sets these. */
    const struct call *call;
    struct results *results;
    struct plan_request request; /* with a ready-made Start, the hunt adds the --vary values */
    struct placement placement;
    unsigned runs;
    bool until_failure;
    const char *const *load; /* a command to keep running beside the runs, or NULL */
    struct matrix matrix;    /* with its variations */

    ARRAY(struct hunt_cell) cells;
    ARRAY(struct ending) failures;
    const char *passing_job;
    bool incomplete; /* some runs could not be made */

    struct dispatch *dispatch;
    ARRAY(struct place) places;
    size_t running;
    bool stopped;
    struct arena arena;
};

/* An error is the user's misuse. */
int hunt_run(struct hunt *hunt, struct planner *planner, struct error *err);
void hunt_clear(struct hunt *hunt);
