/* How one program's end is told: on stderr, and by rrun's own exit status. */
#pragma once

#include "controller/cli/call.h"
#include "controller/program/program.h"

/* Gives the exit status. `name` is the program's, for people. */
int ending_report(const struct call *call, const char *name, const struct outcome *outcome);
/* The same end, as a line of a report. */
enum status ending_status(const struct outcome *outcome);
