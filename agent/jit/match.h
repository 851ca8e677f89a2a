/* Which jobs may share kernels: those with the same key, and the same libraries. */
#pragma once

#include "agent/jit/libraries.h"
#include "agent/records/records.h"

/* The runner's part of a key. The jobs of a call share it for a moment, as it is costly. */
struct runner_key {
    struct digest digest;
    uint64_t stale_at_ms;
};

/* Not for the loop. */
void runner_key_refresh(struct runner_key *key, struct records *records);

/* What a job asks of a cache. */
struct jit_need {
    const struct tree *tree;
    const char *home;        /* see home_of_job() */
    const char *only;        /* for a job that is run again, the name of its cache; else "" */
    struct digest key;       /* of all but its libraries */
    struct library_set sent; /* and the runner's that it needs */
};

/* Not for the loop. It borrows from its arguments. */
void jit_need_init(struct jit_need *need, const Rrun__Start *start,
                   const struct environment *environment, const struct tree *tree,
                   const struct runner_key *runner);

/* Adds what a controller has said of a path, for all of its jobs that have this key. */
void jit_need_learn(const struct jit_need *need, struct library_set *answers,
                    const struct library *library);

/* Whether the job may use a cache whose libraries are `kept`, as far as can be told. If it gives
 * true, it adds to `unknown` the paths about which the controller must be asked first. */
bool jit_need_matches(const struct jit_need *need, const struct library_set *kept,
                      const struct library_set *answers, struct library_set *unknown);
