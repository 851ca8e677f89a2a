/* Packing, unpacking and checking the protocol's messages. */
#pragma once

#include "base/buffer.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/strings.h"
#include "proto/job.pb-c.h"
#include "proto/records.pb-c.h"
#include "proto/rrun.pb-c.h"

#define ABILITY_APART "apart"
#define ABILITY_CASES "cases"
#define ABILITY_CORE "core"
#define ABILITY_JIT_CACHE "jit-cache"
#define JIT_CACHE_NONE "none" /* as Start.jit_cache_of, for a job that was cold */

enum {
    PROTOCOL_VERSION = 1,
    PROTOCOL_OLDEST_VERSION = 1,
    APART_RULES_MAX = 64, /* that name one job */
    APART_EXCEPTIONS_MAX = 1024,
    CORE_MAX_BYTES = 1024 * 1024 * 1024, /* of a process's memory */
    PROTOCOL_PORT = 7411,
    /* What a Lookup guesses beyond these is ignored. */
    LOOKUP_ALSO_MAX = 512,
    LOOKUP_ALSO_CHILDREN_MAX = 4096
};

/* NULL for a stream, and for a type that this version does not know. */
const ProtobufCMessageDescriptor *message_descriptor(unsigned frame_type);
uint8_t message_frame_type(const ProtobufCMessage *message);

/* Every optional field that is not zero is sent, so callers never touch the has_ flags. */
void message_pack(ProtobufCMessage *message, struct buffer *out);

/* The message lives in `arena`. Each of its bytes fields is a C string, or a digest of the right
 * size, or absent. */
void *message_unpack(const ProtobufCMessageDescriptor *descriptor, const void *data, size_t size,
                     struct arena *arena, struct error *err);
void *message_copy(const ProtobufCMessage *message, struct arena *arena);

/* The field borrows `text`, which may be NULL. */
static inline ProtobufCBinaryData bytes_of(const char *text)
{
    return (ProtobufCBinaryData){ text ? strlen(text) : 0, (uint8_t *)text };
}

static inline ProtobufCBinaryData bytes_copy(struct arena *arena, const char *text)
{
    return bytes_of(text ? arena_strdup(arena, text) : NULL);
}

/* An absent field reads as "". */
static inline const char *text_of(ProtobufCBinaryData bytes)
{
    return bytes.len ? (const char *)bytes.data : "";
}

struct digest digest_from_bytes(ProtobufCBinaryData bytes);
ProtobufCBinaryData *bytes_copy_list(struct arena *arena, const struct strings *list);
bool bytes_list_has(const ProtobufCBinaryData *list, size_t count, const char *text);
void bytes_list_to_strings(const ProtobufCBinaryData *list, size_t count, struct strings *out);

#define message_set_list(message, field, arena, list)                                              \
    ((message)->n_##field = (list)->count, (message)->field = bytes_copy_list(arena, list))
#define message_get_list(message, field, out)                                                      \
    bytes_list_to_strings((message)->field, (message)->n_##field, out)
#define message_list_has(message, field, text)                                                     \
    bytes_list_has((message)->field, (message)->n_##field, text)

/* Adds an ability to Start.needs, or takes it out. */
void start_set_need(Rrun__Start *start, const char *ability, bool is_needed, struct arena *arena);
