/* Decides what of a controller's tree this runner takes, and checks that the programs in it will
 * find their libraries here. */
#pragma once

#include "proto/environment.h"

struct tree_parts {
    ARRAY(const Rrun__Entry *) entries;
    ARRAY(const Rrun__Requirement *) requirements;
    struct strings library_folders, rpath_libraries, runpath_folders;
};

struct selection {
    ARRAY(uint32_t) entries;        /* places in tree_parts.entries */
    struct strings grafts;          /* see sandbox_spec */
    struct strings library_folders; /* to add to LD_LIBRARY_PATH */
    struct strings from_runner, sent_instead;
};

/* Fails if something that a program needs is neither here nor in the tree. */
int selection_make(const struct tree_parts *parts, const struct strings *system_paths,
                   const struct environment *runner, struct selection *ret, struct error *err);
void selection_clear(struct selection *selection);
