#include "proto/message.h"

/* protobuf-c can allocate many times a frame's size. No message nests itself, so depth is bounded
 * by the schema. */
enum {
    UNPACK_MAX_BYTES = 64 * 1024 * 1024
};

static const ProtobufCMessageDescriptor *const descriptors[] = {
    [RRUN__FRAME__HELLO] = &rrun__hello__descriptor,
    [RRUN__FRAME__GREETING] = &rrun__greeting__descriptor,
    [RRUN__FRAME__PING] = &rrun__ping__descriptor,
    [RRUN__FRAME__PONG] = &rrun__pong__descriptor,
    [RRUN__FRAME__GOODBYE] = &rrun__goodbye__descriptor,
    [RRUN__FRAME__CREDIT] = &rrun__credit__descriptor,
    [RRUN__FRAME__CLOSE] = &rrun__close__descriptor,
    [RRUN__FRAME__GAP] = &rrun__gap__descriptor,
    [RRUN__FRAME__TREE] = &rrun__tree__descriptor,
    [RRUN__FRAME__FORGET] = &rrun__forget__descriptor,
    [RRUN__FRAME__NEED] = &rrun__need__descriptor,
    [RRUN__FRAME__START] = &rrun__start__descriptor,
    [RRUN__FRAME__PROGRESS] = &rrun__progress__descriptor,
    [RRUN__FRAME__SIGNAL] = &rrun__signal__descriptor,
    [RRUN__FRAME__CANCEL] = &rrun__cancel__descriptor,
    [RRUN__FRAME__EXIT] = &rrun__exit__descriptor,
    [RRUN__FRAME__LOOKUP] = &rrun__lookup__descriptor,
    [RRUN__FRAME__LISTING] = &rrun__listing__descriptor,
    [RRUN__FRAME__OFFER] = &rrun__offer__descriptor,
    [RRUN__FRAME__RESIZE] = &rrun__resize__descriptor,
    [RRUN__FRAME__DEADLINE] = &rrun__deadline__descriptor,
    [RRUN__FRAME__PARTNERS] = &rrun__partners__descriptor,
    [RRUN__FRAME__AVAILABILITY] = &rrun__availability__descriptor,
    [RRUN__FRAME__LAB_REQUEST] = &rrun__lab_request__descriptor,
    [RRUN__FRAME__LAB_REPLY] = &rrun__lab_reply__descriptor,
    [RRUN__FRAME__VERDICT] = &rrun__verdict__descriptor,
    [RRUN__FRAME__RECORD_REQUEST] = &rrun__record_request__descriptor,
    [RRUN__FRAME__RECORD_REPLY] = &rrun__record_reply__descriptor,
};

const ProtobufCMessageDescriptor *message_descriptor(unsigned frame_type)
{
    return frame_type < COUNT_OF(descriptors) ? descriptors[frame_type] : NULL;
}

uint8_t message_frame_type(const ProtobufCMessage *message)
{
    uint8_t type = 0;
    while (type < COUNT_OF(descriptors) && descriptors[type] != message->descriptor)
        type++;
    return type;
}

/* A field's values as an array, whether it repeats or not. */
static void *field_values(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
                          size_t *ret_count)
{
    void *member = (char *)message + field->offset;
    if (field->label != PROTOBUF_C_LABEL_REPEATED) {
        *ret_count = 1;
        return member;
    }
    memcpy(ret_count, (char *)message + field->quantifier_offset, sizeof *ret_count);
    return *(void **)member;
}

static bool is_set(const ProtobufCFieldDescriptor *field, const void *value)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_BYTES:
        return ((const ProtobufCBinaryData *)value)->len != 0;
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_UINT64:
        return *(const uint64_t *)value != 0;
    default:
        return *(const uint32_t *)value != 0;
    }
}

static void mark_present(ProtobufCMessage *message)
{
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        size_t count;
        void *values = field_values(message, field, &count);
        if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
            for (ProtobufCMessage **child = values; count--; child++)
                if (*child)
                    mark_present(*child);
        } else if (field->label == PROTOBUF_C_LABEL_OPTIONAL) {
            protobuf_c_boolean present = is_set(field, values);
            memcpy((char *)message + field->quantifier_offset, &present, sizeof present);
        }
    }
}

void message_pack(ProtobufCMessage *message, struct buffer *out)
{
    mark_present(message);
    char *room = buffer_reserve(out, protobuf_c_message_get_packed_size(message));
    buffer_commit(out, protobuf_c_message_pack(message, (uint8_t *)room));
}

static int check_bytes(const ProtobufCFieldDescriptor *field, const ProtobufCBinaryData *bytes,
                       struct error *err)
{
    if (!bytes->len)
        return 0;
    if (string_is(field->name, "digest"))
        return bytes->len == sizeof(struct digest)
                   ? 0
                   : error_set(err, 0, "a digest has %zu bytes", bytes->len);
    return memchr(bytes->data, 0, bytes->len) ? error_set(err, 0, "%s holds a NUL", field->name)
                                              : 0;
}

static int check_message(ProtobufCMessage *message, struct error *err)
{
    for (unsigned i = 0; message && i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        size_t count;
        void *values = field_values(message, field, &count);
        for (size_t j = 0; j < count; j++) {
            if (field->type == PROTOBUF_C_TYPE_BYTES &&
                check_bytes(field, (ProtobufCBinaryData *)values + j, err) < 0)
                return -1;
            if (field->type == PROTOBUF_C_TYPE_MESSAGE &&
                check_message(((ProtobufCMessage **)values)[j], err) < 0)
                return -1;
        }
    }
    return 0;
}

struct budget {
    struct arena *arena;
    size_t left_bytes;
};

/* The arena's zero byte after each allocation is what makes a bytes field a C string. */
static void *budget_alloc(void *context, size_t size)
{
    struct budget *budget = context;
    if (size >= budget->left_bytes)
        return NULL;
    budget->left_bytes -= SMALLER(size + sizeof(void *), budget->left_bytes);
    return arena_alloc(budget->arena, size);
}

static void budget_free(void *context, void *pointer)
{
    (void)context, (void)pointer;
}

void *message_unpack(const ProtobufCMessageDescriptor *descriptor, const void *data, size_t size,
                     struct arena *arena, struct error *err)
{
    struct budget budget = { arena, UNPACK_MAX_BYTES };
    ProtobufCAllocator allocator = { budget_alloc, budget_free, &budget };
    ProtobufCMessage *message = protobuf_c_message_unpack(descriptor, &allocator, size, data);
    if (!message)
        error_format(err, 0, "it is malformed or too large");
    else if (check_message(message, err) == 0)
        return message;
    error_prepend(err, "bad %s message", descriptor->short_name);
    return NULL;
}

void *message_copy(const ProtobufCMessage *message, struct arena *arena)
{
    auto_buffer struct buffer packed = { 0 };
    struct error ignored;
    message_pack((ProtobufCMessage *)message, &packed);
    return message_unpack(message->descriptor, packed.data, packed.size, arena, &ignored);
}

struct digest digest_from_bytes(ProtobufCBinaryData bytes)
{
    struct digest digest = { { 0 } };
    if (bytes.len == sizeof digest.bytes)
        memcpy(digest.bytes, bytes.data, bytes.len);
    return digest;
}

ProtobufCBinaryData *bytes_copy_list(struct arena *arena, const struct strings *list)
{
    ProtobufCBinaryData *copy = arena_new(arena, ProtobufCBinaryData, list->count);
    for (size_t i = 0; i < list->count; i++)
        copy[i] = bytes_copy(arena, list->items[i]);
    return copy;
}

bool bytes_list_has(const ProtobufCBinaryData *list, size_t count, const char *text)
{
    for (size_t i = 0; i < count; i++)
        if (string_is(text_of(list[i]), text))
            return true;
    return false;
}

void bytes_list_to_strings(const ProtobufCBinaryData *list, size_t count, struct strings *out)
{
    for (size_t i = 0; i < count; i++)
        strings_add(out, text_of(list[i]));
}

void start_set_need(Rrun__Start *start, const char *ability, bool is_needed, struct arena *arena)
{
    auto_strings struct strings needs = { 0 };
    for (size_t i = 0; i < start->n_needs; i++)
        if (!string_is(text_of(start->needs[i]), ability))
            strings_add(&needs, text_of(start->needs[i]));
    if (is_needed)
        strings_add(&needs, ability);
    message_set_list(start, needs, arena, &needs);
}
