/* Hands each floor its own settings, taken from the call. They borrow from it. */
#pragma once

#include "controller/cli/call.h"
#include "controller/dispatch/dispatch.h"

struct planner *call_new_planner(const struct call *call, bool in_suite, struct error *err);
/* `only_host`, unless it is NULL, takes the place of -H and --pool. */
struct dispatch *call_new_dispatch(const struct call *call, const char *only_host,
                                   struct planner *planner,
                                   const struct dispatch_settings *settings, struct error *err);
