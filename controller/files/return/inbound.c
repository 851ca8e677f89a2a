#include "controller/files/return/inbound.h"

#include "base/path.h"

#include <arpa/inet.h>

enum {
    HEADER_MAX_BYTES = 16384
};

/* How long the header is, as far as can be told yet. */
static size_t header_size(const struct buffer *header)
{
    uint32_t length = 0;
    if (header->size >= sizeof length)
        memcpy(&length, header->data, sizeof length);
    return sizeof length + (size_t)ntohl(length);
}

static bool take_header(struct inbound *inbound)
{
    struct error ignored;
    arena_clear(&inbound->arena);
    const Rrun__Entry *entry =
        message_unpack(&rrun__entry__descriptor, inbound->header.data + sizeof(uint32_t),
                       inbound->header.size - sizeof(uint32_t), &inbound->arena, &ignored);
    buffer_consume(&inbound->header, inbound->header.size);
    if (!entry || !path_is_clean(text_of(entry->path)) || entry->path.len < 2 ||
        (unsigned)entry->kind > RRUN__ENTRY__KIND__GONE)
        return false;
    inbound->left_bytes = entry->kind == RRUN__ENTRY__KIND__FILE ? entry->size : 0;
    inbound->on_entry(inbound->context, entry);
    return true;
}

bool inbound_add(struct inbound *inbound, const void *data, size_t size)
{
    for (size_t taken; size; data = (const char *)data + taken, size -= taken) {
        if (inbound->left_bytes) {
            taken = SMALLER(size, inbound->left_bytes);
            inbound->left_bytes -= taken;
            inbound->on_content(inbound->context, data, taken, !inbound->left_bytes);
            continue;
        }
        taken = SMALLER(size, header_size(&inbound->header) - inbound->header.size);
        buffer_add(&inbound->header, data, taken);
        size_t whole = header_size(&inbound->header);
        if (whole > HEADER_MAX_BYTES || (inbound->header.size == whole && !take_header(inbound)))
            return false;
    }
    return true;
}

bool inbound_is_between_entries(const struct inbound *inbound)
{
    return !inbound->left_bytes && !inbound->header.size;
}

void inbound_clear(struct inbound *inbound)
{
    buffer_clear(&inbound->header);
    arena_clear(&inbound->arena);
}
