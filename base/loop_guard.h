/* Catches slow work on the thread that runs the event loop. */
#pragma once

#include <stdbool.h>

/* For base/loop.c: says whether the calling thread is inside loop_run(). */
void loop_mark_here(bool is_running);
/* Whether the calling thread is inside loop_run(). */
bool loop_is_here(void);

/* Call this first in every function whose time grows with the size of a file, a tree or a store. In
 * a build with RRUN_STRICT_LOOP, it aborts on a running loop; base/work.h is the way round. */
void loop_expect_off(const char *what);
