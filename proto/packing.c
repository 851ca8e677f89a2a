#include "proto/packing.h"

#include "base/clock.h"

#include <stdlib.h>
#include <string.h>
#include <zstd.h>

enum {
    /* Below this, even a busy core compresses faster than the link sends. */
    SLOW_BYTES_PER_US = 40,
    /* A socket takes its bytes in bursts, and a period must span a few of them. */
    FIRST_PERIOD_US = 80000,
    PERIOD_US = 500000,
    IDLE_MS = 2000,
    /* A link's speed cannot be measured until the buffers along it are full. On a slow link,
     * uncompressed bytes in those buffers would take long to drain, so the bytes between these two
     * marks are compressed without measuring. */
    TRUST_FROM_BYTES = 512 * 1024,
    TRUST_UNTIL_BYTES = 16 * 1024 * 1024,
    /* A long window finds what binaries have in common, but costs some 40 MiB. */
    ROOMY_WINDOW_LOG = 25,
    EMPTY_UNPACKER_BYTES = 256 * 1024,
    ROOMY_PACKERS_MAX = 2,
    SMALL_WINDOW_LOG = 17
};

static const int levels[] = { 0, 1, 3, 5, 7, 9 };

/* The time spent in all packers together, since they take turns on the loop's thread. */
static uint64_t packing_total_us;
static unsigned roomy_packers;

int packing_choose_effort(int effort, uint64_t period_us, uint64_t wire_bytes, uint64_t packing_us)
{
    uint64_t bytes_per_us = wire_bytes / period_us, load_percent = packing_us * 100 / period_us;
    /* Data that compresses very well keeps the core busy on any link. So a busy core lowers the
     * effort, but only a fast link switches compression off. */
    if (effort > 1 ? load_percent > 85 || bytes_per_us > SLOW_BYTES_PER_US
                   : effort && bytes_per_us > SLOW_BYTES_PER_US * 3 / 2)
        return effort - 1;
    if (bytes_per_us >= SLOW_BYTES_PER_US || load_percent > 55)
        return effort;
    if (!effort)
        return bytes_per_us < SLOW_BYTES_PER_US * 2 / 3 ? 2 : 1;
    return SMALLER(effort + 1, (int)COUNT_OF(levels) - 1);
}

static void drop_context(void *context)
{
    struct packer *packer = context;
    ZSTD_freeCCtx(packer->context);
    roomy_packers -= packer->is_roomy;
    packer->context = NULL;
    packer->is_roomy = false;
}

static void make_context(struct packer *packer)
{
    ZSTD_CCtx *context = packer->context = ZSTD_createCCtx();
    if (!context)
        return;
    packer->is_roomy = roomy_packers < ROOMY_PACKERS_MAX;
    roomy_packers += packer->is_roomy;
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, levels[packer->effort]);
    ZSTD_CCtx_setParameter(context, ZSTD_c_enableLongDistanceMatching, packer->is_roomy);
    ZSTD_CCtx_setParameter(context, ZSTD_c_windowLog,
                           packer->is_roomy ? ROOMY_WINDOW_LOG : SMALL_WINDOW_LOG);
    if (!packer->is_roomy) {
        ZSTD_CCtx_setParameter(context, ZSTD_c_hashLog, SMALL_WINDOW_LOG - 2);
        ZSTD_CCtx_setParameter(context, ZSTD_c_chainLog, SMALL_WINDOW_LOG - 2);
    }
}

static void add_busy_time(struct packer *packer)
{
    uint64_t now_us = clock_us();
    packer->busy_us += packer->streams ? now_us - packer->resumed_us : 0;
    packer->resumed_us = now_us;
}

void packer_add_stream(struct packer *packer)
{
    add_busy_time(packer);
    if (!packer->busy_us)
        packer->packing_at_start_us = packing_total_us;
    packer->streams++;
    watch_stop(&packer->idle);
}

void packer_remove_stream(struct packer *packer)
{
    add_busy_time(packer);
    if (--packer->streams || !packer->context)
        return;
    if (!packer->idle.event)
        watch_init_timer(&packer->idle, drop_context, packer);
    watch_after(&packer->idle, IDLE_MS);
}

size_t packer_pack(struct packer *packer, const void *data, size_t size, void *payload)
{
    uint64_t start_us = clock_us();
    *(uint8_t *)payload = !packer->context;
    if (!packer->context)
        make_context(packer);
    ZSTD_inBuffer in = { data, size, 0 };
    ZSTD_outBuffer out = { payload, FRAME_DATA_MAX_BYTES, 1 };
    bool is_whole =
        packer->context && ZSTD_compressStream2(packer->context, &out, &in, ZSTD_e_flush) == 0;
    packing_total_us += clock_us() - start_us;
    if (!is_whole)
        drop_context(packer);
    return is_whole ? out.pos : 0;
}

void packer_count(struct packer *packer, size_t wire_bytes)
{
    add_busy_time(packer);
    packer->wire_bytes += wire_bytes;
    if (!packer->has_measured && packer->wire_bytes >= TRUST_FROM_BYTES)
        packer->effort = 1;
    bool is_past_buffers = !packer->has_measured && packer->wire_bytes >= TRUST_UNTIL_BYTES;
    if (!is_past_buffers && packer->busy_us < (packer->effort ? PERIOD_US : FIRST_PERIOD_US))
        return;
    packer->has_measured = true;
    int effort =
        packing_choose_effort(packer->effort, LARGER(packer->busy_us, 1), packer->wire_bytes,
                              packing_total_us - packer->packing_at_start_us);
    if (effort != packer->effort)
        drop_context(packer);
    packer->effort = effort;
    packer->busy_us = packer->wire_bytes = 0;
    packer->packing_at_start_us = packing_total_us;
}

void packer_clear(struct packer *packer)
{
    drop_context(packer);
    watch_clear(&packer->idle);
}

int unpacker_unpack(struct unpacker *unpacker, const struct frame *packed, struct frame *ret,
                    struct error *err)
{
    /* libzstd also takes its formats from before 1.0, and puts no bound on their windows. */
    static const char magic[] = "\x28\xb5\x2f\xfd";
    const char *payload = packed->payload;
    if (packed->size && payload[0]) {
        if (packed->size < sizeof magic || memcmp(payload + 1, magic, sizeof magic - 1) != 0)
            return error_set(err, 0, "a compressed frame is malformed");
        unpacker_clear(unpacker);
        unpacker->context = ZSTD_createDCtx();
        unpacker->bytes = xalloc(FRAME_DATA_MAX_BYTES);
        if (unpacker->context)
            ZSTD_DCtx_setParameter(unpacker->context, ZSTD_d_windowLogMax, ROOMY_WINDOW_LOG);
    }
    if (!packed->size || !unpacker->context)
        return error_set(err, 0, "a compressed frame came out of turn");
    ZSTD_inBuffer in = { packed->payload, packed->size, 1 };
    ZSTD_outBuffer out = { unpacker->bytes, FRAME_DATA_MAX_BYTES, 0 };
    size_t result = ZSTD_decompressStream(unpacker->context, &out, &in);
    if (ZSTD_isError(result) || in.pos < in.size || !out.pos || out.pos > PACKED_INPUT_MAX_BYTES)
        return error_set(err, 0, "a compressed frame is malformed");
    if (result == 0) { /* the stream has ended, so the next frame must start one */
        ZSTD_freeDCtx(unpacker->context);
        unpacker->context = NULL;
    }
    unpacker->made_bytes += out.pos;
    *ret = (struct frame){ RRUN__FRAME__CONTENT, packed->session, packed->id, out.dst, out.pos };
    return 0;
}

/* The window takes memory only as it fills. */
size_t unpacker_memory_bytes(const struct unpacker *unpacker)
{
    return SMALLER(ZSTD_sizeof_DCtx(unpacker->context),
                   EMPTY_UNPACKER_BYTES + unpacker->made_bytes);
}

void unpacker_clear(struct unpacker *unpacker)
{
    ZSTD_freeDCtx(unpacker->context);
    free(unpacker->bytes);
    *unpacker = (struct unpacker){ 0 };
}
