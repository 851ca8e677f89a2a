#include "proto/delta.h"

#include "base/loop_guard.h"

#include <endian.h>
#include <string.h>
#include <unistd.h>
#include <zstd.h>

enum {
    HEADER_BYTES = 8,
    COUNTS_BYTES = 8,
    SPAN_BYTES = 12,
    /* Each byte is new or has one correction of two bytes at most. */
    BODY_MAX_BYTES = COUNTS_BYTES + DELTA_SPANS_MAX * SPAN_BYTES + 2 * DELTA_BLOCK_BYTES,
    /* More new bytes are left to the packer, which knows whether the link is worth compressing for.
     */
    PACKED_NEW_MAX_BYTES = DELTA_BLOCK_BYTES / 4,
    LEVEL = 3
};

static void put_32(void *place, size_t number)
{
    memcpy(place, &(uint32_t){ htobe32((uint32_t)number) }, 4);
}

static size_t get_32(const void *place)
{
    uint32_t number;
    memcpy(&number, place, sizeof number);
    return be32toh(number);
}

static uint64_t get_64(const void *place)
{
    uint64_t number;
    memcpy(&number, place, sizeof number);
    return be64toh(number);
}

struct corrections {
    uint8_t *distances, *sums;
    size_t count, last_place;
};

/* A distance that one byte cannot hold is bridged by corrections that add nothing. */
static void add_correction(struct corrections *list, size_t place, uint8_t sum)
{
    for (; place - list->last_place > UINT8_MAX; list->last_place += UINT8_MAX) {
        list->distances[list->count] = UINT8_MAX;
        list->sums[list->count++] = 0;
    }
    list->distances[list->count] = (uint8_t)(place - list->last_place);
    list->sums[list->count++] = sum;
    list->last_place = place;
}

static void find_corrections(const uint8_t *bytes, const uint8_t *old, size_t place, size_t end,
                             struct corrections *list)
{
    for (; place + 8 <= end; place += 8) {
        for (uint64_t left = get_64(bytes + place) ^ get_64(old + place); left;) {
            size_t i = (size_t)__builtin_clzll(left) / 8;
            add_correction(list, place + i, (uint8_t)(bytes[place + i] - old[place + i]));
            left &= UINT64_MAX >> 8 >> 8 * i;
        }
    }
    for (; place < end; place++)
        if (bytes[place] != old[place])
            add_correction(list, place, (uint8_t)(bytes[place] - old[place]));
}

/* Each part ends a zstd block, and so gets codes of its own. With room for all, nothing can fail
 * but an allocation, and the frame that is then cut short only makes the runner ask for the whole
 * file.
 */
static void pack_part(ZSTD_CCtx *context, ZSTD_outBuffer *out, const void *data, size_t size,
                      ZSTD_EndDirective ending)
{
    if (context)
        (void)ZSTD_compressStream2(context, out, &(ZSTD_inBuffer){ data, size, 0 }, ending);
}

void delta_write_block(const struct delta_span *spans, size_t span_count, const uint8_t *bytes,
                       const uint8_t *old, struct buffer *out)
{
    loop_expect_off("making a delta");
    size_t table_size = COUNTS_BYTES + span_count * SPAN_BYTES;
    auto_free uint8_t *table = xalloc(table_size),
                      *room = xrealloc(NULL, (size_t)2 * DELTA_BLOCK_BYTES);
    struct corrections list = { room, room + DELTA_BLOCK_BYTES };
    auto_buffer struct buffer new = { 0 };
    for (size_t i = 0, place = 0; i < span_count; place += spans[i++].size) {
        uint8_t *row = table + COUNTS_BYTES + i * SPAN_BYTES;
        put_32(row, spans[i].size);
        memcpy(row + 4, &(uint64_t){ htobe64(spans[i].source) }, 8);
        if (spans[i].source == DELTA_NEW_BYTES)
            buffer_add(&new, bytes + place, spans[i].size);
        else
            find_corrections(bytes, old, place, place + spans[i].size, &list);
    }
    put_32(table, span_count);
    put_32(table + 4, list.count);

    size_t plain_size = new.size > PACKED_NEW_MAX_BYTES ? new.size : 0;
    size_t packed_size = table_size + 2 * list.count + new.size - plain_size;
    size_t most = ZSTD_compressBound(packed_size) + 64;
    char *header = buffer_reserve(out, HEADER_BYTES + most);
    ZSTD_outBuffer frame = { header + HEADER_BYTES, most, 0 };
    ZSTD_CCtx *context = ZSTD_createCCtx();
    if (context) {
        ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, LEVEL);
        ZSTD_CCtx_setPledgedSrcSize(context, packed_size);
    }
    pack_part(context, &frame, table, table_size, ZSTD_e_continue);
    pack_part(context, &frame, list.distances, list.count, ZSTD_e_flush);
    pack_part(context, &frame, list.sums, list.count, ZSTD_e_flush);
    pack_part(context, &frame, buffer_text(&new), new.size - plain_size, ZSTD_e_end);
    ZSTD_freeCCtx(context);
    put_32(header, frame.pos);
    put_32(header + 4, plain_size);
    buffer_commit(out, HEADER_BYTES + frame.pos);
    buffer_add(out, buffer_text(&new), plain_size);
}

static uint64_t size_of_block(const struct buffer *in)
{
    return (uint64_t)HEADER_BYTES + get_32(in->data) + get_32(in->data + 4);
}

static bool is_too_large(const struct buffer *in)
{
    return size_of_block(in) > HEADER_BYTES + ZSTD_compressBound(BODY_MAX_BYTES);
}

bool delta_has_block(const struct buffer *in)
{
    return in->size >= HEADER_BYTES && (size_of_block(in) <= in->size || is_too_large(in));
}

/* Gives the body's size, or 0. */
static size_t unpack_body(const struct buffer *in, uint8_t *body)
{
    size_t frame_size = get_32(in->data), plain_size = get_32(in->data + 4);
    const char *frame = in->data + HEADER_BYTES;
    /* libzstd also takes its formats from before 1.0, which nothing here needs. */
    if (is_too_large(in) || frame_size < 4 || memcmp(frame, "\x28\xb5\x2f\xfd", 4) != 0 ||
        ZSTD_findFrameCompressedSize(frame, frame_size) != frame_size)
        return 0;
    size_t size = ZSTD_decompress(body, BODY_MAX_BYTES, frame, frame_size);
    if (ZSTD_isError(size) || plain_size > BODY_MAX_BYTES - size)
        return 0;
    memcpy(body + size, frame + frame_size, plain_size);
    return size + plain_size;
}

/* Gives how many bytes they make, or 0. */
static size_t lay_spans(const uint8_t *row, size_t count, const uint8_t *new, size_t new_size,
                        int base_fd, uint8_t *bytes)
{
    size_t place = 0;
    for (; count--; row += SPAN_BYTES) {
        size_t size = get_32(row);
        uint64_t source = get_64(row + 4);
        bool is_new = source == DELTA_NEW_BYTES;
        if (size > DELTA_BLOCK_BYTES - place ||
            (is_new ? size > new_size
                    : pread(base_fd, bytes + place, size, (off_t)source) != (ssize_t)size))
            return 0;
        if (is_new) {
            memcpy(bytes + place, new, size);
            new += size;
            new_size -= size;
        }
        place += size;
    }
    return place;
}

size_t delta_apply_block(struct buffer *in, int base_fd, uint8_t *bytes)
{
    loop_expect_off("applying a delta");
    auto_free uint8_t *body = xrealloc(NULL, BODY_MAX_BYTES);
    size_t body_size = unpack_body(in, body);
    if (body_size < COUNTS_BYTES)
        return 0;
    buffer_consume(in, size_of_block(in));
    size_t span_count = get_32(body), count = get_32(body + 4);
    if (span_count > DELTA_SPANS_MAX || count > DELTA_BLOCK_BYTES)
        return 0;
    size_t table_size = COUNTS_BYTES + span_count * SPAN_BYTES, new_place = table_size + 2 * count;
    if (new_place > body_size)
        return 0;
    size_t size = lay_spans(body + COUNTS_BYTES, span_count, body + new_place,
                            body_size - new_place, base_fd, bytes);
    const uint8_t *distances = body + table_size, *sums = distances + count;
    for (size_t i = 0, place = 0; i < count; i++) {
        if ((place += distances[i]) >= size)
            return 0;
        bytes[place] += sums[i];
    }
    return size;
}
