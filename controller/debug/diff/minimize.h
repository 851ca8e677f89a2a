/* Finds which of many differences cause a failure. It runs nothing itself. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Tries the passing job with the `taken` differences of the failing one. Gives 1 if that fails, 0
 * if it does not, and -1 to give up. */
typedef int minimize_try(void *context, const bool *taken);

/* The caller knows that it fails with all `count` differences, and passes with none. The result
 * fails, and passes without any one of its members. Earlier differences are preferred. No set is
 * tried twice, and k causes take about k * log2(count) tries. Gives 0, or -1 if a try did. */
int minimize(size_t count, minimize_try *try_set, void *context, bool *ret_causes);
