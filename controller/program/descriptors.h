/* The caller's descriptors above stderr. One that an argument names, as `<(COMMAND)` and
 * `>(COMMAND)` do, travels as a temporary file, whose name takes the place of /dev/fd/N. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/strings.h"

struct descriptors {
    struct strings words; /* the command, with the files' names */
    struct strings files;
    ARRAY(int) fds; /* one for each file */
    char *folder;
    int folder_fd;
};

/* Gives the descriptor above stderr that a word ends with, alone or as an option's value, and where
 * its name starts; or -1. One that a script mentions may be the script's own, and does not count.
 */
int descriptor_named_by(const char *word, size_t *ret_start);

/* Reads each descriptor that is open for reading to its end. The caller clears `ret` in any case.
 */
int descriptors_open(const char *const *words, struct descriptors *ret, struct error *err);
/* Passes on what the program wrote for those that are open for writing. */
int descriptors_deliver(const struct descriptors *descriptors, struct error *err);
void descriptors_clear(struct descriptors *descriptors);

/* A line about a descriptor that stayed here, if a failed program's last `output` shows that it
 * missed one; or NULL. */
char *descriptors_hint(struct buffer *output);
