/* How one program's end is told: on stderr, and by rrun's own exit status. That follows how the
 * program ended, whatever a suite would read from its output. */
#pragma once

#include "controller/dispatch/dispatch.h"
#include "controller/model/status.h"

struct ending_settings {
    const char *fault_log; /* may be NULL */
    bool quiet, skips_pin_conflict;
};

enum {
    PROGRAM_SIGNALLED = 256
};

/* Gives the exit status, or PROGRAM_SIGNALLED plus the signal by which rrun is to die as the
 * program did. `name` is the program's, for people. `status` is a suite's verdict. */
int ending_report(const struct ending_settings *settings, const char *name,
                  const struct outcome *outcome, enum status status);
/* Says why the exit status will not be the program's own, and adds that to the log, if any. */
void say_fault(const char *fault_log, const char *format, ...) PRINTF(2, 3);
