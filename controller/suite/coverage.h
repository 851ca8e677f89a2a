/* Holes in coverage: tests that were skipped because no device of the pool could run them. */
#pragma once

#include "controller/results/results.h"

struct coverage {
    struct hole *holes;
    struct arena arena;
};

/* `test` must last until the report. `cell` may be NULL. */
void coverage_add(struct coverage *coverage, const char *test, const char *cell,
                  const char *reason);
void coverage_report(const struct coverage *coverage, struct results *results);
void coverage_clear(struct coverage *coverage);
