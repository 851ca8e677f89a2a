/* Turns a snapshot's registers and stack bytes into frames, with libdw. */
#pragma once

#include "sandbox/crash/snapshot.h"

/* Fills in the frames of the process's threads, which are the snapshot's shown ones in their order,
 * and `while_exiting`. Reading debug information, `with_lines`, can take long. */
void unwind_process(const struct process_snapshot *snapshot, bool with_lines,
                    struct crash_process *process, struct arena *arena);
