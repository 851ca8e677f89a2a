/* Makes the runs that a search asks for, on every free share of the pool, and counts them. The
 * subject's variations are the versions, oldest first. */
#pragma once

#include "controller/attempt/attempt.h"
#include "controller/debug/bisect/search.h"
#include "controller/debug/example.h"
#include "controller/debug/subject.h"

/* The runs of one version that ended in one way, wherever they were made. */
struct bisect_ends {
    unsigned count;
    const char *how; /* the first, in words */
    struct example example;
};

struct bisect_version {
    unsigned runs;
    struct bisect_ends ends[RUN_END_COUNT];
};

struct bisection {
    struct search_answer answer;
    enum run_end sought; /* RUN_PENDING if the newest never failed */
    struct bisect_version *versions;
    unsigned runs;
    struct strings places_left_out; /* the newest passed there, and never failed */
    bool was_cut;                   /* by a signal, or by the loss of a place */
    struct arena arena;
};

/* Takes the addresses, and returns after the last run. */
void bisect_run(struct subject *subject, unsigned runs_max, struct addresses *addresses,
                struct results *results, struct bisection *ret);
void bisection_clear(struct bisection *bisection);
