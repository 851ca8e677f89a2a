/* The search for the first version that fails: which run to make next, and what the runs show. It
 * is pure: the caller makes the runs, any number at once, and reports their ends in any order.
 *
 * Versions are numbered from the oldest. A place is where runs are made, such as a device. Each
 * place runs the newest version until it has shown the failure, and only then joins the search, as
 * a pass says nothing where the failure never shows. One failure makes a version bad. No number of
 * passes proves it good, so the answer comes with a certainty. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define SEARCH_NONE ((size_t)-1)
#define SEARCH_CERTAINTY 0.998

enum run_end {
    RUN_PENDING,
    RUN_DROPPED, /* cancelled or lost, so it says nothing */
    RUN_UNABLE,  /* the version could not run the program */
    RUN_PASSED,
    /* The kinds of failure. The search is for the kind that the newest version shows first. */
    RUN_FAILED,
    RUN_CRASHED,
    RUN_TIMED_OUT,
    RUN_OUT_OF_MEMORY,
    RUN_END_COUNT
};

struct search_run {
    size_t id, version;
};

enum search_finding {
    SEARCH_UNSURE,       /* the runs so far do not tell */
    SEARCH_FOUND,        /* `bad` directly follows `good` */
    SEARCH_RANGE,        /* the versions between `good` and `bad` cannot run */
    SEARCH_OLDEST_FAILS, /* `bad` is the oldest version that runs */
    SEARCH_NEVER_FAILS,  /* `newest` has only passed */
    SEARCH_NOTHING_RUNS,
};

/* Each version may be SEARCH_NONE. */
struct search_answer {
    enum search_finding finding;
    size_t newest;    /* of those that run */
    size_t good, bad; /* `bad` has failed, and `good` is the last before it that may run */
    size_t alike;     /* the oldest that failed as the newest did; `bad` may fail in another way */
    double certainty; /* that `good` and all before it are free of the failure */
};

/* `runs_max` is the most runs of one version, and of the newest in each place. */
struct search *search_new(size_t versions, size_t places, unsigned runs_max);
void search_free(struct search *search);

/* Gives false if the place has nothing useful to run just now. The search is over when that holds
 * for every place, and no run is pending. */
bool search_begin_run(struct search *search, size_t place, struct search_run *ret);
void search_end_run(struct search *search, size_t id, enum run_end end);
/* Whether the runs that have ended would do. Those that have started must still end if
 * search_awaits() them, because failures and passes take different times. Others may be dropped. */
bool search_has_enough(const struct search *search);
bool search_awaits(const struct search *search, size_t id);

struct search_answer search_answer(const struct search *search);
/* Whether the failure has shown there. */
bool search_uses_place(const struct search *search, size_t place);
/* The kind of failure that is looked for, or RUN_PENDING while there has been none. */
enum run_end search_sought(const struct search *search);
