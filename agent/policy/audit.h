/* A daemon's log of who did what. Any other agent's stderr is a user's, so it logs nothing. */
#pragma once

#include "agent/queue/queue.h"
#include "proto/ending.h"

/* From now on all that the loop's thread says goes through here. */
void audit_open(void);
/* Writes what is left. Not for a running loop. Does nothing if it was not opened. */
void audit_close(void);

/* For a worker: writes the lines that are waiting. */
void audit_flush(void);

/* Always one line, so that a name with a line break in it cannot forge another. */
void audit(const char *format, ...) PRINTF(1, 2);
/* These two lines are written a moment later, on a thread. A busy disk can hold up even a small
 * write for a long time, and a suite has thousands of them. */
void audit_job_start(const char *job, const struct ticket *ticket, const struct devices *devices);
/* The line for the end of a granted job. `was_ended` says that it was cancelled, or lost its
 * controller. */
void audit_job_end(const char *job, const struct ticket *ticket, const Rrun__Exit *exit,
                   bool was_ended);
