/* What has changed over past runs: broken, flaky and slower tests, and slow hosts. */
#pragma once

#include "controller/results/answer.h"

struct trends_settings {
    uint64_t since_ms;           /* how far back to look; whole days count */
    size_t count;                /* of each kind in the tables */
    const struct strings *tests; /* names or globs; none means all */
};

/* Adds the tables and the events to `answer`, and writes the page if it has one. */
int trends_answer(struct answer *answer, struct history *history,
                  const struct trends_settings *settings, struct error *err);
