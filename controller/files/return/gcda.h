/* Adds up two of gcov's data files, as the runtimes of GCC and Clang do when a program exits. */
#pragma once

#include "base/buffer.h"

/* If they are of different builds, the sum is the newer alone. Gives false for a file that it does
 * not understand, and then `out` is of no use. */
bool gcda_add(const struct buffer *older, const struct buffer *newer, struct buffer *out);
