/* Holes in coverage: tests that were skipped because no device of the pool, or of their cell, could
 * run them. */
#pragma once

#include "controller/dispatch/dispatch.h"
#include "controller/model/test.h"
#include "controller/results/results.h"

struct coverage {
    struct hole *holes; /* one for each set of needs */
};

/* `test` must last until the report. `cell` may be NULL. */
void coverage_add(struct coverage *coverage, const struct pool_settings *pool,
                  const struct test *test, const char *cell);
void coverage_report(const struct coverage *coverage, struct results *results);
void coverage_clear(struct coverage *coverage);
