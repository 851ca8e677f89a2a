/* Cuts a stream into lines, in bounded memory. */
#pragma once

#include "base/buffer.h"

enum {
    LINES_MAX_BYTES = 64 * 1024
};

struct line {
    const char *data; /* as it was written, with its newline if it has one */
    size_t size;
    const char *text; /* without the newline, and with a blank for each NUL */
};

/* A line over the maximum comes in pieces, of which the last is never so short that it cuts
 * through what the line ends with. */
struct lines {
    void (*handle)(void *context, const struct line *line);
    void *context;
    /* NULL, or two bytes or more: lines that start otherwise are passed over, without a copy. */
    const char *prefix;
    struct buffer pending, text;
    bool in_unwanted_line;
};

void lines_feed(struct lines *lines, const char *data, size_t size);
/* Hands over that many bytes of `pending` as a line, though no newline ends them. Takes 0. */
void lines_cut(struct lines *lines, size_t size);
/* Hands over a last line that has no newline, and frees the memory. */
void lines_finish(struct lines *lines);
