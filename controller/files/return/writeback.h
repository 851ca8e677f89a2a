/* Brings one job's written files back. It takes the WRITTEN stream on the loop, and hands it to
 * written.h on the workspace's one writing thread, so no two jobs of a call change files at once.
 */
#pragma once

#include "controller/files/find/inputs.h"
#include "proto/flow.h"

struct writeback_result {
    char *fault;           /* why not all files are in place, or NULL */
    struct strings notes;  /* for the user */
    struct strings placed; /* the files and links that were put among the caller's own */
};

/* Files go to their absolute paths below `folder`, which is made only if it is needed, or with NULL
 * among the caller's own. */
struct writeback *writeback_new(struct inputs *inputs, struct flows *flows, struct flow_key key,
                                const char *folder);
/* The job's Exit has come, or with NULL none will. The link may go from now on. Gives true if no
 * file is left to write; otherwise `on_ended` follows unless the write-back is freed first. */
bool writeback_end(struct writeback *writeback, const Rrun__Exit *exit, loop_callback *on_ended,
                   void *context);
/* Once it has ended. */
const struct writeback_result *writeback_result(const struct writeback *writeback);
/* Once it has ended: whether it may have changed the caller's own files. */
bool writeback_has_applied(const struct writeback *writeback);
/* Takes NULL. If it has ended with an Exit, the files are still put in place. */
void writeback_free(struct writeback *writeback);
