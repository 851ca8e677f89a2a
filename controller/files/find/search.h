/* The folders in which the loader looks for what one ELF file needs, in its order. */
#pragma once

#include "controller/files/find/wishes.h"

/* An ELF file as the loader has it. */
struct object {
    const char *name, *path, *origin;
    const struct elf_file *elf;
    const struct object *loader; /* NULL for the program */
    uint32_t group;              /* nonzero if it is sent only to a runner that lacks it */
};

struct search {
    struct strings folders;
    size_t rpath_count;      /* the first so many are from DT_RPATH */
    struct strings absolute; /* those that a run path spells out from the root */
};

/* An absolute path, with $ORIGIN and its like replaced. */
char *search_expand(const struct wishes *wishes, const char *text, const char *origin);
void search_open(const struct wishes *wishes, const struct object *object, struct search *search);
void search_clear(struct search *search);
/* Gives the library's path or NULL, and its folder's place in the search or else the count. */
char *search_run(struct workspace *workspace, const struct search *search, const char *name,
                 size_t *ret_place);
/* Adds the paths of a library's builds in one folder: the plain one, then those for particular
 * processors. */
void search_builds(struct workspace *workspace, const char *folder, const char *name,
                   struct strings *paths);
