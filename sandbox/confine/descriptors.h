/* What Landlock lets a test do to a file that it may only read, or not open at all. */
#pragma once

#include "sandbox/confine/verdict.h"
#include "sandbox/filter.h"
#include "sandbox/sandbox.h"

/* For an open that the kernel is about to make. It refuses, or gives GUARD_NOT_MINE. */
struct guard_verdict descriptors_judge_open(const struct sandbox_config *config,
                                            const struct held_call *call);
/* For a call that changes the file of its first argument, and needs only its owner for that. */
struct guard_verdict descriptors_judge_change(const struct sandbox_spec *spec,
                                              const struct held_call *call);
