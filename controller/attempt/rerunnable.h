/* A suite's test as `--why` runs it again: from the files that are here, and judged by its source's
 * rules. A record has neither the files that the failure never got to, nor those rules. */
#pragma once

#include "controller/dispatch/dispatch.h"
#include "controller/model/test.h"
#include "proto/ending.h"

struct rerunnable {
    const char *job, *device; /* of its failure; `device` is NULL unless it held just one */
    struct ending ending;
    const struct test *test;
    struct plan_request request; /* with no words that choose a case */
    struct placement placement;
    uint64_t timeout_ms; /* without the time that its framework is given to start */
    bool is_known_flaky; /* by a rule */
};

struct rerunnables {
    ARRAY(struct rerunnable) list;
    struct arena arena;
};
