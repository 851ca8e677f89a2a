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
