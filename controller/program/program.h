/* One program on the caller's own streams and terminal, as if it ran here. */
#pragma once

#include "controller/cli/call.h"
#include "controller/cli/settings.h"
#include "controller/dispatch/dispatch.h"

struct program {
    /* Its `has_input`, `merge_output` and `terminal` are filled in, also in a ready-made Start. */
    struct plan_request request;
    const struct placement *placement; /* may be NULL */
    const char *only_host;             /* see dispatch_settings */
    bool wants_terminal, no_input;
    /* Sees how it ended, before rrun reports that. May be NULL. */
    void (*on_done)(void *context, const struct outcome *outcome);
    void *context;
};

/* Gives what a command's `run` should. If the program died by a signal, that is
 * PROGRAM_SIGNALLED plus its number, and main() then dies by it too. */
enum {
    PROGRAM_SIGNALLED = 256
};
int program_run(struct call *call, struct planner *planner, const struct program *program,
                struct error *err);
/* Passes TERM on. Call it before call_new_planner(). */
void program_pass_terminal_type(struct call *call);
