#include "agent/policy/audit.h"

#include "base/log.h"

#include <string.h>

static bool is_logging;

void audit_enable(bool is_enabled)
{
    is_logging = is_enabled;
}

void audit(const char *format, ...)
{
    if (!is_logging)
        return;
    va_list args;
    va_start(args, format);
    auto_free char *text = xvformat(format, args);
    va_end(args);
    for (char *line_end = text; (line_end = strchr(line_end, '\n'));)
        *line_end = ' ';
    say("%s", text);
}
