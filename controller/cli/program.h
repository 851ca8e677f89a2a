/* Runs one program with a call's hosts and reports, for `run`, `shell` and `repro`. */
#pragma once

#include "controller/cli/call.h"
#include "controller/program/program.h"

/* Gives what a command's `run` should. `only_host`, unless it is NULL, takes the place of -H and
 * --pool. */
int call_run_program(const struct call *call, struct planner *planner,
                     const struct program *program, const struct pool_settings *pool,
                     const char *only_host, struct error *err);
/* The same with the call's own pool, and a planner for which `env` takes the place of -e. */
int call_run_command(const struct call *call, const struct program *program,
                     const struct strings *env, struct error *err);
