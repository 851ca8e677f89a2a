/* A file as its difference from an older version, the base. The stream is a row of blocks, each of
 * which makes the next part of the file.
 *
 * A block lays spans end to end, from the base or of new bytes, and then corrects single bytes by
 * adding to them. In a relinked program most addresses have moved by the same few amounts, so those
 * sums compress far better than the new addresses would.
 *
 *   4 bytes   size of the zstd frame          The two together hold:
 *   4 bytes   size of the plain bytes           4 bytes    how many spans
 *   ...       the zstd frame                    4 bytes    how many corrections
 *   ...       the plain bytes                   12 each    a span's size (4) and source (8)
 *                                               1 each     a correction's distance from the last
 *   Numbers are big-endian.                     1 each     what it adds
 *                                               ...        the new bytes */
#pragma once

#include "base/buffer.h"

#define DELTA_NEW_BYTES UINT64_MAX

enum {
    /* A smaller file is not worth the round trip that agrees on a base. */
    DELTA_FILE_LEAST_BYTES = 1024 * 1024,
    DELTA_BLOCK_BYTES = 1024 * 1024, /* the most that one block makes */
    DELTA_SPANS_MAX = 16384,
    DELTA_OFFER_MAX = 4 /* versions in an Offer */
};

struct delta_span {
    uint32_t size;
    uint64_t source; /* its place in the base, or DELTA_NEW_BYTES */
};

/* Adds a block to `out`. `old` has the base's bytes at the places of the spans that come from it.
 */
void delta_write_block(const struct delta_span *spans, size_t span_count, const uint8_t *bytes,
                       const uint8_t *old, struct buffer *out);

/* Whether delta_apply_block() has enough to go on. */
bool delta_has_block(const struct buffer *in);
/* Takes that block from `in`, which is not trusted, and puts what it makes in `bytes`, which has
 * room for DELTA_BLOCK_BYTES. Gives how many, or 0 if it is malformed or does not fit the base. */
size_t delta_apply_block(struct buffer *in, int base_fd, uint8_t *bytes);
