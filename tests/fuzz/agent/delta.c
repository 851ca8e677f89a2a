/* The deltas that an agent is sent. */
#include "../fuzz.h"

#include "base/fd.h"
#include "proto/delta.h"

#include <endian.h>

static void apply(struct buffer *stream, int base_fd)
{
    auto_free uint8_t *bytes = xrealloc(NULL, DELTA_BLOCK_BYTES);
    for (size_t size = 1; size && delta_has_block(stream);) {
        size = delta_apply_block(stream, base_fd, bytes);
        require(size <= DELTA_BLOCK_BYTES);
    }
}

/* The input is its own base. It is read as a stream, and then as the plain bytes of a block whose
 * zstd frame is empty, so that the fuzzer need not learn to compress. */
FUZZ_TARGET(agent_delta)
{
    static const char empty_frame[] = "\x28\xb5\x2f\xfd\x20\x00\x01\x00\x00";
    auto_close int base_fd = fd_from_memory("base", input.text, input.size);
    auto_buffer struct buffer stream = { 0 }, block = { 0 };
    buffer_add(&stream, input.text, input.size);
    apply(&stream, base_fd);

    uint32_t header[] = { htobe32(sizeof empty_frame - 1), htobe32((uint32_t)input.size) };
    buffer_add(&block, header, sizeof header);
    buffer_add(&block, empty_frame, sizeof empty_frame - 1);
    buffer_add(&block, input.text, input.size);
    apply(&block, base_fd);
}
