/* Calls that act on another process, by its number: signals, limits and scheduling. Linux allows
 * them among all processes of one user, and a test may aim them only at its own. */
#pragma once

#include "sandbox/confine/verdict.h"
#include "sandbox/filter.h"

struct guard_verdict targets_judge(const struct held_call *call);
