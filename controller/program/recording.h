/* One program's result, kept for --json, --junit, --html and --run. A zeroed recording keeps
 * nothing. */
#pragma once

#include "controller/cli/call.h"
#include "controller/dispatch/dispatch.h"

struct recording {
    struct results *results;
    char *test;
    struct logbook *current;
    enum status status;
    struct logbooks attempts;
};

int recording_open(struct recording *recording, const struct call *call, const char *const *words,
                   struct error *err);
/* Whether a report goes to stdout, so that the program's output must not. */
bool recording_takes_stdout(const struct call *call);
void recording_add_output(struct recording *recording, enum log_stream stream, const void *data,
                          size_t size);
void recording_end_attempt(struct recording *recording, const struct outcome *outcome);
/* The last attempt is the verdict. Gives false if a report could not be written. */
bool recording_close(struct recording *recording);
