/* Output that has been read from a test, and waits for the link. It lets the test run on while the
 * link is behind, and leaves out what the receiver has said that it will not keep. */
#pragma once

#include "base/buffer.h"

#include <sys/types.h>

enum {
    NEEDED_TEXT_MAX_BYTES = 32
};

/* A zeroed one is ready for use, and leaves nothing out. */
struct readahead {
    struct buffer waiting;
    uint64_t read_bytes; /* since the stream began */
    uint64_t gap_bytes;  /* left out just before `waiting`; whoever reports it sets it to 0 */
    bool is_full;

    uint64_t spared_bytes; /* nothing before this place in the stream is left out */
    size_t tail_bytes;     /* nor is this much at its end; with 0, nothing is */
    char needed_text[NEEDED_TEXT_MAX_BYTES];
    char last_read[NEEDED_TEXT_MAX_BYTES]; /* for a text that two reads have split */
};

/* From now on only the two ends must travel, and the lines that hold `needed_text`, which may be
 * "". A wish that would cost too much memory has no effect, nor has a second one. */
void readahead_allow_gaps(struct readahead *ahead, uint64_t head_bytes, uint64_t tail_bytes,
                          const char *needed_text);
/* Reads once, and gives what read() does. Not while `is_full`. */
ssize_t readahead_fill(struct readahead *ahead, int fd);
/* As read(): the oldest bytes that wait, or if none do, the descriptor's. May open a new gap. */
ssize_t readahead_take(struct readahead *ahead, int fd, void *data, size_t size);
void readahead_clear(struct readahead *ahead);
