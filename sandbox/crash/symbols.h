/* From an address in a library to its function, file and line. */
#pragma once

#include "sandbox/crash/report.h"
#include "sandbox/crash/split_units.h"

#include <elfutils/libdwfl.h>

/* Adds `frame` with its names filled in, after one frame for each call that is inlined there.
 * Without `split_units` it reads no debug information, and so finds only the function. */
void symbols_add_frames(Dwfl_Module *module, Dwarf_Addr address, struct split_units *split_units,
                        struct crash_frame frame, struct crash_thread *thread, struct arena *arena);
