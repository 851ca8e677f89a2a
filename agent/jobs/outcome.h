/* Puts what a sandbox reports of a test's end into an Exit. */
#pragma once

#include "proto/message.h"
#include "sandbox/sandbox.h"

/* `timeout_name` is "" unless a Deadline has replaced the first timeout. The message keeps nothing
 * of `result`, which goes on changing if a process has survived SIGKILL. */
void outcome_describe(const struct sandbox_result *result, const struct sandbox_limits *limits,
                      const char *timeout_name, Rrun__Exit *exit, struct arena *arena);
/* For a test that timed out after streams_have_flooded(). */
void outcome_explain_flood(Rrun__Exit *exit, struct arena *arena);
/* For an agent that is being stopped. Some supervisors send SIGTERM to a daemon and all of its
 * processes alike, and a test that fell to that is not to blame. */
void outcome_excuse_sigterm(Rrun__Exit *exit);
