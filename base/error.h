/* An error that callers add context to, and that only the top caller prints. */
#pragma once

#include "base/memory.h"

#include <errno.h>

struct error {
    int code;        /* an errno value, or 0 */
    char text[2048]; /* the first line says what failed; further lines say what to do */
};

void error_format(struct error *err, int code, const char *format, ...) PRINTF(3, 4);
void error_prepend(struct error *err, const char *format, ...) PRINTF(2, 3);
void error_append(struct error *err, const char *format, ...) PRINTF(2, 3);

static inline int error_failure(void)
{
    return -1;
}

/* Each gives -1. They are macros so that static analysis can see that. A nonzero `code` adds its
 * description to the text. */
#define error_set(err, code, ...) (error_format(err, code, __VA_ARGS__), error_failure())
#define error_context(err, ...) (error_prepend(err, __VA_ARGS__), error_failure())
#define error_hint(err, ...) (error_append(err, __VA_ARGS__), error_failure())
