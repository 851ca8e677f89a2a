/* A byte buffer that grows at its end and is consumed from its start. */
#pragma once

#include "base/memory.h"

struct buffer {
    char *data; /* the first unconsumed byte; once set, data[size] is 0 */
    size_t size;
    char *storage;
    size_t capacity;
};

/* Gives room for `size` more bytes. After writing there, tell buffer_commit() how many to keep. */
char *buffer_reserve(struct buffer *buffer, size_t size) NEVER_NULL;
void buffer_commit(struct buffer *buffer, size_t size);
void buffer_add(struct buffer *buffer, const void *data, size_t size);
void buffer_add_text(struct buffer *buffer, const char *text);
/* Adds the text with its closing NUL, as one of several fields. */
void buffer_add_field(struct buffer *buffer, const char *text);
void buffer_format(struct buffer *buffer, const char *format, ...) PRINTF(2, 3);
void buffer_consume(struct buffer *buffer, size_t size);
const char *buffer_text(const struct buffer *buffer) NEVER_NULL;
void buffer_clear(struct buffer *buffer);
#define auto_buffer __attribute__((cleanup(buffer_clear)))
