/* Hands each floor its own settings, taken from the call. They borrow from it, and a command may
 * adjust its copy. An error is the user's misuse. */
#pragma once

#include "controller/cli/call.h"
#include "controller/dispatch/dispatch.h"

int call_plan_settings(const struct call *call, struct plan_settings *ret, struct error *err);
/* Call it before the hosts are looked up, so that a mistake is found before Slurm is asked. */
int call_pool_settings(const struct call *call, struct pool_settings *ret, struct error *err);
/* The command adds its title, and chooses the console. */
struct results_setup call_results_setup(const struct call *call);

struct planner *call_new_planner(const struct call *call, bool in_suite, struct error *err);
/* `only_host`, unless it is NULL, takes the place of -H and --pool. */
struct dispatch *call_new_dispatch(const struct call *call, const char *only_host,
                                   struct planner *planner,
                                   const struct dispatch_settings *settings, struct error *err);
