#include "base/buffer.h"

#include <stdlib.h>
#include <string.h>

enum {
    LEAST_BYTES = 56
};

char *buffer_reserve(struct buffer *buffer, size_t size)
{
    size_t consumed = buffer->storage ? (size_t)(buffer->data - buffer->storage) : 0;
    size_t needed = buffer->size + size + 1;
    if (buffer->storage && consumed + needed <= buffer->capacity)
        return buffer->data + buffer->size;

    if (consumed)
        memmove(buffer->storage, buffer->data, buffer->size + 1);
    /* After a move, leave as much free room as was moved. Otherwise a nearly full buffer would be
     * moved again for every few bytes. */
    needed = LARGER(needed + (consumed ? buffer->size : 0), LEAST_BYTES);
    buffer->storage = array_grow(buffer->storage, needed, &buffer->capacity, 1);
    buffer->data = buffer->storage;
    buffer->data[buffer->size] = 0;
    return buffer->data + buffer->size;
}

void buffer_commit(struct buffer *buffer, size_t size)
{
    buffer->size += size;
    buffer->data[buffer->size] = 0;
}

void buffer_add(struct buffer *buffer, const void *data, size_t size)
{
    char *room = buffer_reserve(buffer, size);
    if (size)
        memcpy(room, data, size);
    buffer_commit(buffer, size);
}

void buffer_add_text(struct buffer *buffer, const char *text)
{
    buffer_add(buffer, text, strlen(text));
}

void buffer_add_field(struct buffer *buffer, const char *text)
{
    buffer_add(buffer, text, strlen(text) + 1);
}

void buffer_format(struct buffer *buffer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    auto_free char *text = xvformat(format, args);
    va_end(args);
    buffer_add_text(buffer, text);
}

void buffer_consume(struct buffer *buffer, size_t size)
{
    if (!size)
        return;
    buffer->size -= size;
    buffer->data = buffer->size ? buffer->data + size : buffer->storage;
    buffer->data[buffer->size] = 0;
}

const char *buffer_text(const struct buffer *buffer)
{
    return buffer->size ? buffer->data : "";
}

void buffer_clear(struct buffer *buffer)
{
    free(buffer->storage);
    *buffer = (struct buffer){ 0 };
}
