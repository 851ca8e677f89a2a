#include "controller/sources/frameworks/lines.h"

#include <string.h>

enum {
    LAST_PIECE_BYTES = 8 * 1024,
    BLOCK_BYTES = 256
};

static void hand_over(struct lines *lines, const char *data, size_t size)
{
    size_t length = size - (data[size - 1] == '\n');
    length -= length && data[length - 1] == '\r';
    char *text = buffer_reserve(&lines->text, length + 1);
    memcpy(text, data, length);
    text[length] = 0;
    for (char *nul = text; (nul = memchr(nul, 0, length - (size_t)(nul - text)));)
        *nul = ' ';
    lines->handle(lines->context, &(struct line){ data, size, text });
}

void lines_cut(struct lines *lines, size_t size)
{
    if (!size)
        return;
    hand_over(lines, lines->pending.data, size);
    buffer_consume(&lines->pending, size);
}

/* Written so that compilers use vector instructions: all output passes here, and memmem() is
 * several times slower. Reads two bytes past the block. */
static bool block_starts_a_line_with(const char *block, const char *prefix)
{
    unsigned char found = 0;
    for (size_t i = 0; i < BLOCK_BYTES; i++)
        found |= (block[i] == '\n') & (block[i + 1] == prefix[0]) & (block[i + 2] == prefix[1]);
    return found;
}

/* Gives the first line after the one at `data` that may have the prefix, or NULL. */
static const char *find_wanted_line(const struct lines *lines, const char *data, size_t size)
{
    size_t at = 0;
    while (size - at >= BLOCK_BYTES + 2 && !block_starts_a_line_with(data + at, lines->prefix))
        at += BLOCK_BYTES;
    const char *newline = memchr(data + at, '\n', size - at);
    return newline ? newline + 1 : NULL;
}

static bool departs_from_prefix(const struct lines *lines, const char *data, size_t size)
{
    size_t length = lines->prefix ? strlen(lines->prefix) : 0, seen = lines->pending.size;
    return seen < length && memcmp(data, lines->prefix + seen, SMALLER(size, length - seen)) != 0;
}

void lines_feed(struct lines *lines, const char *data, size_t size)
{
    while (size) {
        if (lines->in_unwanted_line || departs_from_prefix(lines, data, size)) {
            const char *next = find_wanted_line(lines, data, size);
            buffer_clear(&lines->pending);
            lines->in_unwanted_line = !next;
            size = next ? size - (size_t)(next - data) : 0;
            data = next;
            continue;
        }
        size_t room = SMALLER(size, LINES_MAX_BYTES - lines->pending.size);
        const char *newline = memchr(data, '\n', room);
        size_t taken = newline ? (size_t)(newline - data) + 1 : room;
        buffer_add(&lines->pending, data, taken);
        if (newline)
            lines_cut(lines, lines->pending.size);
        else if (lines->pending.size == LINES_MAX_BYTES)
            lines_cut(lines, LINES_MAX_BYTES - LAST_PIECE_BYTES);
        data += taken;
        size -= taken;
    }
}

void lines_finish(struct lines *lines)
{
    lines_cut(lines, lines->pending.size);
    buffer_clear(&lines->pending);
    buffer_clear(&lines->text);
}
