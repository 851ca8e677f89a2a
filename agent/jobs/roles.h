/* Tells a job what each of its variables is there for. A tool that clears the environment, as lit
 * does, can then hand on those that the run asked for, and hold its own tests to the pins. */
#pragma once

#include "proto/environment.h"

/* Gives RRUN_VARIABLES=TEXT for a resolved environment. The text has names but no values, one a
 * line:
 *
 *     policy=refuse=       or pin or test: who wins a conflict
 *     given=NAME=          from the run or the runner, and not just from the caller's shell
 *     pin=NAME=ORIGIN      pinned to its value, or to being unset
 *     above=NAME=PIN       NAME overrides that pin inside the driver
 *     below=NAME=PIN       that pin overrides NAME
 *     secret=NAME=         its value is never shown
 */
char *roles_describe(const struct environment *environment, Rrun__OnPinConflict policy);
