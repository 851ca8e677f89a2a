/* Which libraries are a GPU driver's. The controller withholds its own, and the agent shows the
 * runner's in their place, so both go by this list. */
#pragma once

#include <stdbool.h>

bool library_is_driver(const char *name);
