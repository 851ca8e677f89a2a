/* Finding files by a shell's pattern. */
#pragma once

#include "base/strings.h"

/* Adds the paths below `folder` that match, sorted within each alternative in braces. The folder's
 * own name is taken as it is. */
void pattern_find(const char *folder, const char *pattern, struct strings *paths);
