/* Reruns mixtures of a passing and a failing job, to find what makes the difference. */
#pragma once

#include "controller/cli/call.h"
#include "controller/debug/diff/factors.h"
#include "controller/debug/statistics.h"

struct finding {
    bool *causes;          /* one for each factor, in the factors' arena */
    struct tally baseline; /* of the failing job as it was recorded */
    unsigned repeats;      /* how many clean runs counted as a pass */
    unsigned runs;
};

/* With no `repeats`, they follow from how often the failing job fails. Gives 0, -1, or
 * RERUNS_INCONCLUSIVE if a job no longer ends as it did, and then `err` says which. */
enum {
    RERUNS_INCONCLUSIVE = 1
};
int reruns_minimize(struct call *call, struct factors *factors, unsigned repeats,
                    struct finding *ret, struct error *err);
