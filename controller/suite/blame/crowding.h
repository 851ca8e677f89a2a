/* Whether an attempt went wrong because the tests beside it held its device's memory. */
#pragma once

#include "controller/suite/blame/events.h"

enum crowding {
    CROWDING_NONE,
    CROWDING_POSSIBLE, /* they held much, and it gave no cause: see crowding_is_proven() */
    CROWDING_NAMED     /* it said that memory ran out */
};

/* `is_known`: the history has the test's peak. The runner cannot tell that of a case in a batch. */
struct memory_facts memory_facts_of(const Rrun__Exit *exit, bool names_shortage, bool is_known);
enum crowding crowding_of(const struct attempt_facts *attempt);
/* Whether what the test used `alone` could not have fitted beside those of its `crowded` attempt.
 */
bool crowding_is_proven(const struct attempt_facts *crowded, const struct attempt_facts *alone);
/* Whether both peaks were measured, so that the lack of a proof means something. */
bool crowding_is_measured(const struct attempt_facts *crowded, const struct attempt_facts *alone);
