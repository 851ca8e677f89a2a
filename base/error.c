#include "base/error.h"

#include <stdio.h>
#include <string.h>

void error_format(struct error *err, int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    auto_free char *text = xvformat(format, args);
    va_end(args);
    err->code = code;
    snprintf(err->text, sizeof err->text, "%s%s%s", text, code ? ": " : "",
             code ? strerror(code) : "");
}

static void error_join(struct error *err, const char *first, const char *between,
                       const char *second)
{
    auto_free char *joined = xformat("%s%s%s", first, between, second);
    snprintf(err->text, sizeof err->text, "%s", joined);
}

void error_prepend(struct error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    auto_free char *text = xvformat(format, args);
    va_end(args);
    error_join(err, text, ": ", err->text);
}

void error_append(struct error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    auto_free char *text = xvformat(format, args);
    va_end(args);
    error_join(err, err->text, "\n", text);
}
