/* Runs one program many times in each cell, and counts how it ends. Each time is a trial, which the
 * manual and the output call a run. */
#pragma once

#include "controller/debug/campaign.h"
#include "controller/debug/hunt/failures.h"
#include "controller/debug/statistics.h"
#include "controller/debug/subject.h"

struct hunt_cell {
    const struct cell *cell;
    struct tally tally;
    unsigned begun, skips;
    bool given_up;
};

struct hunt {
    /* The caller sets these. */
    unsigned trials; /* in each cell */
    bool until_failure;
    const char *const *load; /* a command to keep running beside the trials, or NULL */

    /* What it found. */
    ARRAY(struct hunt_cell) cells;
    struct failures failures;
    bool incomplete; /* some trials could not be made */

    struct subject *subject;
    struct campaign campaign;
    struct test test;
    ARRAY(struct hunt_place) places;
};

/* Takes the addresses, and returns after the last trial. */
void hunt_run(struct hunt *hunt, struct subject *subject, struct addresses *addresses,
              struct results *results);
void hunt_clear(struct hunt *hunt);
