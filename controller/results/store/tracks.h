/* The history's tables of how tests have fared over time. A track is one test with one set of
 * --vary values, on one model of device in one host. */
#pragma once

#include "controller/results/store/database.h"
#include "controller/results/store/notes.h"
#include "controller/results/store/past.h"

enum {
    /* Of failures in a row. More than the first are no hint of chance, and more than the second do
     * not count among a flaky test's either. */
    SHORT_STREAK = 3,
    LONGEST_FLAKE = 10
};

/* Little-endian. */
struct stored_time {
    uint32_t run, ms;
};

/* Reads a track's column `latest`, oldest first, and gives how many there are. */
size_t tracks_read_times(sqlite3_stmt *row, int column, struct stored_time *times);
/* Gives the run's number. The first run of a day also removes what is too old. */
int64_t tracks_enter_run(struct database *database, const char *name, const char *commit,
                         const struct attempt_note *first);
/* Comes before the attempt is added to `outcomes`. */
void tracks_add(struct database *database, int64_t run, const struct attempt_note *note);
/* See history_past(). */
void tracks_read_past(struct database *database, const char *test, json_t *passes,
                      json_t *failures);
