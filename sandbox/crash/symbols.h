/* From an address in a library to its function, file and line. */
#pragma once

#include "sandbox/crash/report.h"

#include <elfutils/libdwfl.h>

/* Adds `frame` with its names filled in, after one frame for each call that is inlined there. */
void symbols_add_frames(Dwfl_Module *module, Dwarf_Addr address, bool with_lines,
                        struct crash_frame frame, struct crash_thread *thread, struct arena *arena);

/* Finds a separate debug file by build id or beside the library. Unlike libdw's own callback, it
 * never asks a debuginfod server. */
int symbols_find_debug_file(Dwfl_Module *module, void **user_data, const char *name,
                            Dwarf_Addr base, const char *path, const char *link_name,
                            GElf_Word link_crc, char **ret_path);
