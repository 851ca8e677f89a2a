/* Reruns mixtures of a passing and a failing job, to find what makes the difference. */
#pragma once

#include "controller/debug/diff/factors.h"
#include "controller/debug/records/replay.h"
#include "controller/debug/statistics.h"

struct rerun_setup {
    struct replay_settings replay;
    struct planner *planner;
    struct dispatch *dispatch; /* of the two jobs' runners */
    const char *spool;         /* has the files of both jobs if their runners differ; else NULL */
};

/* The job that factors_mix() describes. Not for a running loop. */
struct replay reruns_mix(const struct rerun_setup *setup, const struct factors *factors,
                         const bool *taken, struct arena *arena);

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
int reruns_minimize(const struct rerun_setup *setup, struct factors *factors, unsigned repeats,
                    struct finding *ret, struct error *err);
