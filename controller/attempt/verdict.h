/* What one process's end means. Nothing here has a side effect. */
#pragma once

#include "controller/attempt/findings.h"
#include "controller/model/status.h"
#include "proto/message.h"

struct verdict {
    enum status status;
    char reason[2048]; /* "" for a plain pass */
};

struct verdict verdict_make(enum status status, const char *format, ...) PRINTF(2, 3);
/* For a test that ended, timed out or ran out of memory. Expectations are not applied. */
struct verdict verdict_of_exit(const struct test *test, const Rrun__Exit *exit,
                               const struct findings *findings);
/* Whether the process's end was the doing of other cases, and says nothing of this test. */
bool verdict_ignores_exit(const struct test *test, const Rrun__Exit *exit,
                          const struct findings *findings);
/* For a case that ended while its process went on. */
struct verdict verdict_of_case(const struct findings *findings);
