/* Which deaths of a test's children are worth a stack. A test that ends by itself may have killed
 * many on purpose, and their stacks would bury what it printed. */
#pragma once

#include "proto/message.h"

/* `index` is that of a crash in the Exit's evidence. */
bool children_is_shown(const Rrun__Exit *exit, size_t index);
/* Adds one line for those that are not shown, unless the test passed. */
void children_sum_up(const Rrun__Exit *exit, struct buffer *out);
