/* CMake's regular expressions, as ctest matches them against a test's output. */
#pragma once

#include "base/error.h"

struct pattern *pattern_new(const char *text, struct error *err);
const char *pattern_text(const struct pattern *pattern);
/* `^` and `$` match only where the piece of output is said to start and to end. */
bool pattern_found(const struct pattern *pattern, const char *piece, bool at_start, bool at_end);
void pattern_free(struct pattern *pattern);
