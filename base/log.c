#include "base/log.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"

#include <string.h>
#include <time.h>
#include <unistd.h>

static const char *speaker = "rrun";
static _Atomic bool has_times;
static _Thread_local say_taker *taker;
static _Thread_local void *taker_context;

void say_divert(say_taker *take, void *context)
{
    taker = take;
    taker_context = context;
}

void say_as(const char *program_name)
{
    speaker = program_name;
}

void say_with_times(void)
{
    has_times = true;
}

static void add_time(struct buffer *out)
{
    uint64_t now_ms = clock_wall_ms();
    struct tm parts;
    char text[32] = "";
    if (gmtime_r(&(time_t){ (time_t)(now_ms / 1000) }, &parts))
        (void)strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", &parts);
    buffer_format(out, "%s.%03uZ ", text, (unsigned)(now_ms % 1000));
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
        if (has_times)
            add_time(&out);
        buffer_format(&out, "%s: %s", speaker, line == text ? "" : "  ");
        text_escape(&out, line, size);
        buffer_add_text(&out, "\n");
        line += size + (line[size] != 0);
    }
    if (taker)
        taker(taker_context, &out);
    else
        (void)fd_write_all(STDERR_FILENO, out.data, out.size);
}
