/* Makes a file's delta, block by block, by finding where its parts lie in the base. Its memory does
 * not grow with either file past some 12 MiB. One thread at a time may use it, and not the loop. */
#pragma once

#include "proto/delta.h"

/* Takes `base_fd`. With -1 all bytes count as new. */
struct matcher *matcher_new(int base_fd);
/* Adds the block that makes the file's next bytes, from 1 to DELTA_BLOCK_BYTES of them. */
void matcher_add_block(struct matcher *matcher, const uint8_t *bytes, size_t size,
                       bool is_link_waiting, struct buffer *out);
/* Takes NULL. */
void matcher_free(struct matcher *matcher);
