/* Guesses which of the caller's files a failed test looked for in vain. */
#pragma once

#include "controller/files/find/mentions.h"
#include "controller/files/find/tree.h"

/* `output` is the end of what the test printed. */
void missed_name(const struct mentions *mentions, const struct tree *tree, bool on_demand,
                 const struct buffer *output, struct strings *notes);
