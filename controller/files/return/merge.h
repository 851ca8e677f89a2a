/* Joins what a test wrote to a file with what became of that file here meanwhile. */
#pragma once

#include "proto/message.h"

struct versions {
    const Rrun__Before *before; /* what the test started from, or NULL */
    int here_fd, written_fd;
    const char *path;
    struct buffer sum; /* merge_find() may fill it, and the caller clears it */
};

/* Writes the joined file. Gives -1 and sets errno on failure. */
typedef int merge_function(const struct versions *versions, int out_fd);

/* The way to join these two, or NULL if there is none. Not for the loop. */
merge_function *merge_find(struct versions *versions);
/* Reads what the test appended, if it did only that and it is little enough for one write. Not for
 * the loop. */
bool merge_read_appended(int written_fd, const Rrun__Before *before, struct buffer *out);
/* Whether the file still starts with all that it held before. Not for the loop. */
bool merge_starts_as_before(int fd, const Rrun__Before *before);
/* Whether the two hold the same bytes. Not for the loop. */
bool merge_are_equal(const struct versions *versions);
