/* ctest's ENVIRONMENT_MODIFICATION. */
#pragma once

#include "base/error.h"
#include "controller/model/test.h"

/* Adds the test's own variables, and then the changes to them: NAME=VALUE, or NAME for one that is
 * unset. A variable that it has not set starts as in `given`, else as the caller has it. */
int ctest_modify_environment(const struct test_traits *traits, const struct strings *given,
                             struct strings *out, struct error *err);
