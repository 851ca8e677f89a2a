/* What the `apart` rules that name a test mean for its jobs. */
#pragma once

#include "controller/attempt/matrix.h"
#include "controller/suite/expect/expectations.h"

/* Adds them to the request, for the runner to keep. */
void apart_describe(const struct expectations *expectations, const struct test *test,
                    const struct cell *cell, const struct dispatch *dispatch,
                    struct plan_request *request, struct arena *arena);
/* Cases may share a process if this text is the same for them. Gives NULL for a case that may share
 * none. Where the process will run is not known yet, so conditions do not count. */
const char *apart_class(const struct expectations *expectations, const struct test *test,
                        struct arena *arena);
