/* Finds and opens the files that hold a library's debug information. */
#pragma once

#include <elfutils/libdwfl.h>

/* As described_files_open(). For a file with sections that zstd has compressed, which libelf cannot
 * read before 0.189, it gives a copy in memory that has them plain. */
int debug_files_open(const char *path);

/* Finds a separate debug file by build id or by .gnu_debuglink. Unlike libdw's own callback, it
 * never asks a debuginfod server. */
int debug_files_find(Dwfl_Module *module, void **user_data, const char *name, Dwarf_Addr base,
                     const char *path, const char *link_name, GElf_Word link_crc, char **ret_path);

/* Its bytes, uncompressed, which last as long as `elf`. They are empty if there is none. */
Elf_Data debug_files_section(Elf *elf, const char *name);
