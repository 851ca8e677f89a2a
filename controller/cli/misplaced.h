/* An option that was given where it does not belong: says which commands do take it. */
#pragma once

#include "base/error.h"

struct command;

/* `option` is a long name, or one letter. `commands` ends with NULL, and may be NULL. If any of
 * them takes the option, this replaces the text of `err`, where the option is called `as_typed`. */
void misplaced_explain(const struct command *const *commands, const char *option,
                       const char *as_typed, struct error *err);
