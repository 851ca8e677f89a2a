/* Decides what of a controller's tree this runner takes, and checks that the programs in it will
 * find their libraries here. */
#pragma once

#include "base/loader.h"
#include "proto/message.h"

struct tree_parts {
    ARRAY(const Rrun__Entry *) entries;
    ARRAY(const Rrun__Requirement *) requirements;
    ARRAY(const Rrun__Listing *) known;
    struct strings library_folders, rpath_libraries, runpath_folders, roots, drivers;
    ARRAY(Rrun__Layer *) layers;
    struct strings own_drivers;
    bool has_image; /* one of the layers takes the place of the runner's system folders */
    const Rrun__Layer *driver; /* the layer that takes the place of its driver, or NULL */
    bool differs;
    uint32_t base;
};

/* Where a test looks for the runner's own files. */
struct runner_paths {
    const struct strings *system;
    char *commands, *libraries; /* its PATH and LD_LIBRARY_PATH, or NULL */
};

struct selection {
    ARRAY(uint32_t) entries;        /* places in tree_parts.entries */
    struct strings grafts, beneath; /* see sandbox_spec */
    struct strings driver_folders;  /* the runner's that hold a driver and lie below a graft */
    struct strings replaced;        /* the runner's driver libraries, if the tree brings a driver */
    struct strings library_folders; /* to add to LD_LIBRARY_PATH */
    struct strings from_runner, sent_instead;
    struct strings passed_over; /* entries for which the runner has its own */
    bool *group_used;
    size_t group_count; /* a group's number is at most the count of requirements */
};

/* Fails if something that a program needs is neither here nor in the tree. */
int selection_make(const struct tree_parts *parts, const struct runner_paths *runner,
                   struct loader *loader, struct selection *ret, struct error *err);
bool selection_uses(const struct selection *selection, uint32_t group);
void selection_clear(struct selection *selection);
