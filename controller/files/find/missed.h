/* Guesses which of the caller's files a failed test looked for in vain. */
#pragma once

#include "controller/files/find/bundle.h"

/* `output` is the end of what the test printed. */
void missed_name(const struct inputs *inputs, const struct inventory *inventory, bool on_demand,
                 const struct buffer *output, struct strings *notes);
