/* Breakpoints that a test runs into only because it is traced.
 *
 * After a failed check, doctest, and Catch2 with --break, look for a tracer in /proc/self/status.
 * If there is one, they stop for its sake. Delivering that would turn a failure into a crash. */
#pragma once

#include <signal.h>
#include <stdbool.h>

/* Whether the stopped thread would not have had this signal with no tracer. In doubt it
 * is false. If true, the thread is ready to go on without the signal. */
bool breakpoint_skip_if_for_tracer(pid_t tid, const siginfo_t *info);
