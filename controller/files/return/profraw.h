/* Joins two of LLVM's raw profiles, so that llvm-profdata reads the counts of both. */
#pragma once

#include "base/buffer.h"

/* Adds up the counters of one program's profiles. Any others go one after the other, which
 * llvm-profdata reads as well. Gives false unless both are raw profiles. */
bool profraw_add(const struct buffer *older, const struct buffer *newer, struct buffer *out);
bool profraw_is_profile(const struct buffer *bytes);
