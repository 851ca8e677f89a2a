#include "agent/policy/audit.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/process.h"
#include "base/units.h"
#include "proto/message.h"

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

void audit_job_start(const char *job, const struct ticket *ticket, const struct devices *devices)
{
    if (!is_logging)
        return;
    auto_strings struct strings ids = { 0 };
    devices_name(devices, ticket->claim.held, &ids);
    auto_free char *list = strings_join(&ids, ",");
    audit("job %s: %s runs %.200s%s%s", job, ticket->turn.user->name, ticket->name,
          ids.count ? " on " : "", list);
}

static char *describe_end(const Rrun__Exit *exit, bool was_ended)
{
    struct ending ending = ending_of(exit);
    if (ending_is_exit(ending))
        return xformat("exit code %d", ending.code);
    if (was_ended)
        return xstrdup("cancelled");
    if (ending.kind == ENDING_CRASHED)
        return xformat("killed by %s", signal_name_of(ending.signal).text);
    return xformat("%.200s", text_of(exit->reason));
}

void audit_job_end(const char *job, const struct ticket *ticket, const Rrun__Exit *exit,
                   bool was_ended)
{
    if (!is_logging)
        return;
    auto_free char *end = describe_end(exit, was_ended);
    audit("job %s: %s's %.200s ended: %s (ran %s, waited %s)", job, ticket->turn.user->name,
          ticket->name, end, units_show_time(clock_ms() - ticket->state_since_ms).text,
          units_show_time(ticket->waited_ms).text);
}
