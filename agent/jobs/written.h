/* A job's WRITTEN stream, which takes the test's changes back to its caller. A worker reads the
 * next chunk of it while the loop sends the last. */
#pragma once

#include "agent/cache/caller.h"
#include "agent/jobs/changes.h"

struct written;

/* Not for the loop. Sets `ret` to NULL if the test wrote nothing that goes back. */
int written_find(const struct job_files *files, struct written **ret, struct strings *notes,
                 struct error *err);
/* `done` comes once, and may free the stream. Its `err` is NULL unless a file could not be read. */
void written_send(struct written *written, const struct caller *caller, uint32_t job_id,
                  void (*done)(void *context, const struct error *err), void *context);
/* Sends no more. Gives true if the stream can be freed now; otherwise `done` follows. */
bool written_cancel(struct written *written);
/* Takes NULL. */
void written_free(struct written *written);
