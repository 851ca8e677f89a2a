/* Compresses file contents, but once a link has been measured, only if it is so slow that this
 * saves time.
 *
 * All PACKED frames of a session form one zstd stream, so that small files gain from each other.
 * Each stands for one CONTENT frame with the same id. Its first byte is 1 if a new zstd stream
 * starts with it, and otherwise 0. */
#pragma once

#include "base/loop.h"
#include "proto/link.h"

enum {
    /* Even bytes that do not compress must fit a frame. */
    PACKED_INPUT_MAX_BYTES = FRAME_DATA_MAX_BYTES - 1024
};

struct packer {
    int effort; /* 0 sends bytes as they are */
    struct ZSTD_CCtx_s *context;
    bool is_roomy, has_measured;
    unsigned streams;
    struct watch idle;
    /* The period that is being measured. Time counts only while there are streams. */
    uint64_t resumed_us, busy_us, wire_bytes, packing_at_start_us;
};

struct unpacker {
    struct ZSTD_DCtx_s *context;
    char *bytes;
    size_t made_bytes;
};

/* The effort for the next period, from how the last one went. */
int packing_choose_effort(int effort, uint64_t period_us, uint64_t wire_bytes, uint64_t packing_us);

/* A zeroed packer or unpacker is ready for use. */
void packer_add_stream(struct packer *packer);
void packer_remove_stream(struct packer *packer);
/* Writes a PACKED frame's payload, of at most FRAME_DATA_MAX_BYTES. Gives its size, or 0 if the
 * bytes must go as they are. */
size_t packer_pack(struct packer *packer, const void *data, size_t size, void *payload);
/* For every frame that was sent, packed or not. */
void packer_count(struct packer *packer, size_t wire_bytes);
void packer_clear(struct packer *packer);

/* `ret` is valid until the next call. */
int unpacker_unpack(struct unpacker *unpacker, const struct frame *packed, struct frame *ret,
                    struct error *err);
size_t unpacker_memory_bytes(const struct unpacker *unpacker);
void unpacker_clear(struct unpacker *unpacker);
