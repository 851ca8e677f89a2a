#include "base/error.h"

#include "base/buffer.h"
#include "base/fd.h"
#include "base/text.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char *speaker = "rrun";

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

void say_as(const char *program_name)
{
    speaker = program_name;
}

void say(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    auto_free char *text = xvformat(format, args);
    va_end(args);

    auto_buffer struct buffer out = { 0 };
    for (const char *line = text; *line;) {
        size_t size = strcspn(line, "\n");
        buffer_format(&out, "%s: %s", speaker, line == text ? "" : "  ");
        text_escape(&out, line, size);
        buffer_add_text(&out, "\n");
        line += size + (line[size] != 0);
    }
    (void)fd_write_all(STDERR_FILENO, out.data, out.size);
}
