/* A pass and a failure of one test, as records, with the differences that can be tried. */
#pragma once

#include "controller/debug/records/spool.h"
#include "controller/debug/why/sources.h"

struct job_name {
    const char *job, *host;
};

struct job_pair {
    struct recorded sides[2];
    struct differences differences;
    struct factors factors;
    struct spool spool; /* has the files of both, if their runners differ */
};

/* With `keeps_runner`, every mixture runs where the failure did. The caller clears the pair either
 * way. */
int pair_open(struct job_pair *pair, const struct why_sources *sources, struct job_name pass,
              struct job_name failure, bool keeps_runner, struct error *err);
/* As reruns_mix(). The job has no words that choose cases. */
struct replay pair_mix(const struct job_pair *pair, const struct why_sources *sources,
                       const bool *taken, struct arena *arena);
/* Adds the names of the differences that are `taken`, and to `phrases` the same for people. */
void pair_name_culprits(const struct job_pair *pair, const bool *taken, struct strings *names,
                        struct strings *phrases);
/* The same for the differences between the runners, which cannot be tried apart. */
void pair_name_runners(const struct job_pair *pair, struct strings *names, struct strings *phrases);
void pair_clear(struct job_pair *pair);
