/* The terminals that a test makes. A rule for /dev/pts would open the user's own terminals to the
 * test, and a new one has no rule. So the init opens the other side of one whose master it has. */
#pragma once

#include "sandbox/confine/verdict.h"
#include "sandbox/filter.h"

/* For ioctl(TIOCGPTPEER) and openat(). */
struct guard_verdict terminals_judge(const struct held_call *call);
