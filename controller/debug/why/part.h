/* One test's part in an experiment: a job that is planned already, and how to judge it. */
#pragma once

#include "controller/attempt/cases.h"
#include "controller/debug/records/replay.h"

struct part {
    struct replay job;       /* borrows its inputs */
    const struct test *test; /* what is judged; if it is a case, the last of these: */
    const struct test **cases;
    size_t case_count;
    uint64_t case_timeout_ms;
};

/* A case, and its own timeout. */
struct timed_case {
    const struct test *test;
    uint64_t timeout_ms;
};

/* So that jobs meet on a device, whatever the runner has learnt of their needs. */
void placement_claim_no_memory(struct placement *placement);
/* Takes the words that chose its cases off the job's arguments, and gives its framework or NULL. */
const struct framework *start_drop_cases(Rrun__Start *start);
/* `job` has no words that choose cases, and is left as it is. It gets those for `cases`, which are
 * the test alone if it is no case. It gives way to other jobs, writes nothing here, and is kept
 * from no neighbour. */
struct part part_make(struct replay job, const struct timed_case *cases, size_t count,
                      const struct planner *planner, struct arena *arena);
