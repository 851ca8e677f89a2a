/* A framework's cases as a job's record has them, so that they can be run again from it. */
#pragma once

#include "controller/dispatch/dispatch.h"
#include "controller/sources/frameworks/framework.h"

/* Gives NULL for a case whose name holds the value of one of the planner's secrets. It borrows the
 * test's strings. */
Rrun__Case *case_describe(const struct test *test, uint64_t timeout_ms,
                          const struct planner *planner, struct arena *arena);
/* Adds as many as fit to the record of a job that ran. It skips NULLs, and rearranges the array. */
void cases_record(Rrun__Case **cases, size_t count, struct dispatch *dispatch,
                  const struct outcome *outcome);
/* Says that the request's `plain_words` choose cases of this framework. `only` may be NULL. */
void request_set_cases(struct plan_request *request, const struct framework *framework,
                       Rrun__Case *only, struct arena *arena);
/* The framework whose cases the job ran, or NULL. */
const struct framework *start_framework(const Rrun__Start *start);
/* Enough of a test to name the case to its framework, and to judge it. It borrows the strings. */
struct test *case_to_test(const Rrun__Case *message, const struct framework *framework,
                          struct arena *arena);
