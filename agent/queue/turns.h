/* Whose turn it is among the jobs that wait. Pure: the caller gives the time. In order:
 *
 *  1. Higher priority. A job gains a step each time that it is passed over, but at most one for
 *     each ageing period, and never rises above the highest priority that waits.
 *  2. A job that has been passed over for very long.
 *  3. A single program before a suite's test, unless that has been passed over a few times.
 *  4. The user who runs the fewest jobs, then the user whose last turn is longest ago.
 *  5. The job that came first. */
#pragma once

#include "base/memory.h"

enum {
    TURNS_SINGLES_AHEAD = 4,
    TURNS_OVERDUE_PASSES = 64,
    TURNS_OVERDUE_PERIODS = 10
};

struct user {
    char *name;
    unsigned running;
    uint64_t last_turn;
    uint64_t usual_peak_bytes, largest_peak_bytes; /* of GPU memory, among the latest jobs */
};

struct turn {
    struct user *user;
    int priority;
    bool in_suite;
    bool has_come; /* it had its turn before its files or its memory were there, and goes first */
    uint64_t number;

    /* Both start again when an earlier job of the same user and kind gets its turn, so that a long
     * queue of one user's jobs does not age as a whole. */
    uint64_t passed_over, since_ms;
    int64_t rank; /* rules 1 to 3, while sorting */
};

void turns_sort(struct turn **turns, size_t count, uint64_t now_ms, uint64_t ageing_ms);
/* `served` goes while `waiting` stays. */
void turn_pass_over(struct turn *waiting, const struct turn *served, uint64_t now_ms);
