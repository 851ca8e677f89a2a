/* A daemon's log of who did what. Any other agent's stderr is a user's, so it logs nothing. */
#pragma once

#include "base/memory.h"

void audit_enable(bool is_enabled);
/* Always one line, so that a name with a line break in it cannot forge another. */
void audit(const char *format, ...) PRINTF(1, 2);
