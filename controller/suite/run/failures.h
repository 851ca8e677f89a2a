/* Keeps what `--why` needs to run a suite's failures again. */
#pragma once

#include "controller/attempt/rerunnable.h"
#include "controller/suite/run/request.h"

/* For an attempt that ran. `earlier` is as in plan_request. */
void rerunnables_add(struct rerunnables *all, const struct request_settings *settings,
                     const struct test *test, const struct cell *cell, const char *const *earlier,
                     const struct outcome *outcome, bool is_known_flaky);
void rerunnables_clear(struct rerunnables *all);
