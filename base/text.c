#include "base/text.h"

#include <string.h>

/* The size of the UTF-8 sequence at `bytes`, or 0 if it is malformed or no character. */
static size_t decode_utf8(const uint8_t *bytes, size_t size, uint32_t *ret_point)
{
    static const uint32_t smallest[] = { 0, 0, 0x80, 0x800, 0x10000 };
    uint32_t point = *ret_point = bytes[0];
    if (point < 0x80)
        return 1;
    size_t length = point >= 0xf8   ? 0
                    : point >= 0xf0 ? 4
                    : point >= 0xe0 ? 3
                    : point >= 0xc0 ? 2
                                    : 0;
    if (!length || length > size)
        return 0;
    point &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (bytes[i] & 0x3f);
    }
    *ret_point = point;
    bool character = point <= 0x10ffff && (point & ~0x7ffU) != 0xd800 && (point & ~1U) != 0xfffe;
    return character && point >= smallest[length] ? length : 0;
}

static void add_spelled(struct buffer *out, const char *data, size_t size, bool spell_controls)
{
    size_t copied = 0;
    for (size_t i = 0; i < size;) {
        uint32_t point = (uint8_t)data[i];
        size_t length = point < 0x80 ? 1 : decode_utf8((const uint8_t *)data + i, size - i, &point);
        bool control = (point < 0x20 && point != '\t') || (point >= 0x7f && point < 0xa0);
        if (length && !(control && spell_controls)) {
            i += length;
            continue;
        }
        buffer_add(out, data + copied, i - copied);
        buffer_format(out, "\\x%02x", (uint8_t)data[i]);
        copied = ++i;
    }
    if (copied < size)
        buffer_add(out, data + copied, size - copied);
}

void text_escape(struct buffer *out, const char *data, size_t size)
{
    add_spelled(out, data, size, true);
}

void text_escape_string(struct buffer *out, const char *text)
{
    text_escape(out, text, strlen(text));
}

void text_make_valid(struct buffer *out, const char *data, size_t size)
{
    add_spelled(out, data, size, false);
}

size_t text_valid_size(const char *data, size_t size)
{
    size_t valid = 0, length;
    uint32_t point;
    while (valid < size &&
           (length = decode_utf8((const uint8_t *)data + valid, size - valid, &point)))
        valid += length;
    return valid;
}
