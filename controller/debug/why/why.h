/* Looks into failures, several at a time, with one experiment on each device at a time.
 *
 *     target -> dossier -> inquiry -> dossier -> stage -> notebook -> inquiry ... -> wording
 *
 * Only the stages run on the loop. All else happens between two turns of the dispatcher. */
#pragma once

#include "controller/debug/why/sources.h"
#include "controller/debug/why/target.h"
#include "controller/results/results.h"

struct why_settings {
    struct why_sources sources; /* but for its dispatcher and `is_stopped` */
    struct pool_settings pool;
    struct results *results; /* for progress and notices; may be NULL */
    uint64_t limit_ms;       /* 0 is none */
    /* Takes over the event. `context` is that of the sources. */
    void (*on_explained)(void *context, json_t *event);
};

/* Takes the addresses. Gives how many of the targets it had no time for, which have no event. */
size_t why_run(const struct why_settings *settings, struct addresses *addresses,
               const struct why_targets *targets);
