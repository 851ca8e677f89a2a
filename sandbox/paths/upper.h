/* Without mounts: the real folder that stands for a test's root, and takes all that it writes.
 *
 * It starts empty. A lower name is placed in it when the kernel needs it there, once and for all,
 * so one that has been placed and is missing was deleted. A file is placed as a stub, which stands
 * for the lower file and is never opened, until a change makes a copy necessary. */
#pragma once

#include "sandbox/paths/lower.h"

struct upper {
    struct lower *lower;
    const struct strings *beneath; /* as in the spec; these get stubs too */
    int scratch_fd, fd;            /* `fd` is of the scratch folder's root/ */
    int removed_fd;                /* -1 until something is */
};

/* Makes the scratch folder for the tests' user, and gives its descriptor. */
int upper_make_scratch(const struct sandbox_config *config, const struct sandbox_spec *spec,
                       struct error *err);

/* Each of these takes a path that lower_find() has been asked about, and does nothing to a name
 * that the test has made itself. */
int upper_place(struct upper *upper, const char *path);
int upper_place_children(struct upper *upper, const char *path);
/* A file gets a copy, which is empty without `has_content`. */
int upper_place_copy(struct upper *upper, const char *path, bool has_content);
/* Puts a stub in the place of a copy that nothing has used. */
void upper_drop_copy(struct upper *upper, const char *path);
/* Before a move: copies all that is at and below the path, and notes it as removed. */
int upper_place_whole(struct upper *upper, const char *path);
/* Tells the agent that the name may go. */
int upper_note_removal(struct upper *upper, const char *path);

/* A copy of a program that is none of the test's files: gives a descriptor for writing to it. */
int upper_copy_aside(struct upper *upper, const char *path, int source_fd);
#define UPPER_ASIDE "aside"
