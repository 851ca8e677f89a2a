#include "base/loop_guard.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

static _Thread_local bool is_here;

void loop_mark_here(bool is_running)
{
    is_here = is_running;
}

bool loop_is_here(void)
{
    return is_here;
}

void loop_expect_off(const char *what)
{
    if (RRUN_STRICT_LOOP && is_here) {
        fprintf(stderr, "%s: %s on the event loop, which nothing may block\n",
                program_invocation_short_name, what);
        abort();
    }
}
