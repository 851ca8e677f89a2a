/* Where GPU stacks keep compiled kernels, below a test's home. */
#pragma once

#include "proto/environment.h"

/* The folders that --jit-cache keeps. Ends with NULL. */
extern const char *const kept_folders[];

/* The job's home in the full sandbox. It is "" at the other levels, whose home has no fixed path.
 */
const char *home_of_job(const Rrun__Start *start, const struct environment *environment);
/* What a test wrote to that home, or -1. `written_fd` is from sandbox_written_fd(). */
int home_open_written(int written_fd, const char *home);
/* The name of a stack that has left a file in its cache there, or NULL. Not for the loop. */
const char *home_find_compiler(int home_fd);
