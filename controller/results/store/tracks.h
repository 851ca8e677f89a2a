/* The history's tables of how tests have fared over time. A track is one test with one set of
 * --vary values, on one model of device in one host. */
#pragma once

#include "controller/results/store/database.h"
#include "controller/results/store/notes.h"

/* Gives the run's number. The first run of a day also removes what is too old. */
int64_t tracks_enter_run(struct database *database, const char *name, const char *commit);
void tracks_add(struct database *database, int64_t run, const struct attempt_note *note);
/* See history_past(). */
void tracks_read_past(struct database *database, const char *test, json_t *passes,
                      json_t *failures);
