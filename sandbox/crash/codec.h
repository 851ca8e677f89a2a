/* A crash report as bytes, on its way from the sandbox to the agent. It comes from a process that
 * has parsed the test's files, so the agent trusts none of it. */
#pragma once

#include "sandbox/crash/report.h"

/* Cuts long names, and if need be stacks, to stay within the limits of report.h. */
void crash_report_encode(const struct crash_report *report, struct buffer *out);
/* If the bytes are not one whole report within those limits, gives false and an empty one. */
bool crash_report_decode(const char *data, size_t size, struct crash_report *ret);
void crash_report_clear(struct crash_report *report);
