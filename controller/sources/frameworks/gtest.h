/* GoogleTest, for ctest's tests that each run one of its cases. */
#pragma once

#include "controller/sources/frameworks/framework.h"

extern const struct framework framework_gtest;

/* The one case that a command's filter names, or NULL. It points into `words`. */
const char *gtest_filtered_case(const char *const *words);
