/* Counter files are those to which an instrumented program adds its counts as it exits: *.gcda, and
 * the *.profraw that %m names. A test whose writes come back is not shown the caller's. So it
 * counts from zero, and the counts of any number of tests that ran at once can be added here. */
#pragma once

#include "base/strings.h"

bool counters_is_file(const char *path);
/* Whether a command, or a script in it, names a counter file or a program that reads them, and so
 * must see them. */
bool counters_are_wanted(const struct strings *words);
