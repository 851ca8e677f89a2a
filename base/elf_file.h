/* What the dynamic loader reads from an ELF file. */
#pragma once

#include "base/strings.h"

struct elf_need {
    char *name;
    struct strings versions; /* the symbol versions that it must define */
    bool is_optional;
};

struct elf_file {
    bool native;      /* 64-bit, and for this machine's processor */
    unsigned foreign; /* 0 if it is native, else a number for its processor and word size */
    bool is_program;  /* not a shared library or an object file */
    char *interpreter, *soname, *rpath, *runpath;
    ARRAY(struct elf_need) needs;
    struct strings versions; /* the symbol versions that it defines */
};

/* NULL if the path is no readable ELF file. */
struct elf_file *elf_file_read(const char *path);
/* The first of the symbol versions for want of which the loader would refuse it, or NULL. */
const char *elf_file_lacks(const struct elf_file *library, const struct strings *versions);
void elf_file_free(struct elf_file *file);
