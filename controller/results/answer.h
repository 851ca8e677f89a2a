/* The output of a command that reads past runs: text for people, unless a report goes to stdout,
 * and the same as events for --json. */
#pragma once

#include "controller/results/reports.h"
#include "controller/results/store/history.h"

struct answer {
    struct reports reports;
    struct outlet screen;
    struct buffer text; /* goes to the screen with the next event, or at the end */
};

/* Of the options it reads only the reports' paths. */
int answer_open(struct answer *answer, const struct results_options *options, struct error *err);
void answer_add_event(struct answer *answer, const json_t *event);
/* On the loop, this does not wait for the reader. Add no more while answer_is_unread(). */
void answer_flush(struct answer *answer);
bool answer_is_unread(const struct answer *answer);
/* Gives `status`, unless that is 0 and something could not be written. */
int answer_close(struct answer *answer, int status, struct error *err);

/* Adds a test's failure rate on each host, or with NULL that of every test that has failed. Gives
 * how many rates there were, or -1. */
int answer_add_rates(struct answer *answer, struct history *history, const char *test,
                     struct error *err);
