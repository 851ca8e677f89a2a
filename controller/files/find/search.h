/* The folders in which the loader looks for what one ELF file needs, in its order. */
#pragma once

#include "controller/files/find/finder.h"
#include "controller/files/find/mentions.h"

/* An ELF file as the loader has it. */
struct loaded_object {
    const char *name, *path, *origin;
    const struct elf_file *elf;
    const struct loaded_object *loader; /* NULL for the program */
    uint32_t group;                     /* nonzero if it is sent only to a runner that lacks it */
};

struct library_search {
    struct strings folders;
    size_t rpath_count;      /* the first so many are from DT_RPATH */
    struct strings absolute; /* those that a run path spells out from the root */
};

/* An absolute path, with $ORIGIN and its like replaced. */
char *search_expand(const struct mentions *mentions, const char *text, const char *origin);
void search_open(const struct mentions *mentions, const struct loaded_object *object,
                 struct library_search *search);
void search_clear(struct library_search *search);
/* Gives the library's path or NULL, and its folder's place in the search or else the count. */
char *search_run(struct finder *finder, const struct library_search *search, const char *name,
                 size_t *ret_place);
/* The same for dlopen() by a library with no run path. `ret_is_in_cache` says that only ld.so.cache
 * or a default folder leads to it. */
char *search_by_name(struct finder *finder, const struct mentions *mentions, const char *name,
                     bool *ret_is_in_cache);
/* Adds the paths of a library's builds in one folder: the plain one, then those for particular
 * processors. */
void search_builds(struct finder *finder, const char *folder, const char *name,
                   struct strings *paths);
