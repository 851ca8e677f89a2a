#include "base/text.h"

#include <string.h>
#include <unistr.h>

/* The size of the UTF-8 sequence at `bytes`, or 0 if it is malformed. U+FFFE and U+FFFF count as
 * malformed too, since XML has no way to hold them. */
static size_t decode_utf8(const uint8_t *bytes, size_t size, uint32_t *ret_point)
{
    int length = u8_mbtoucr(ret_point, bytes, size);
    return length < 0 || *ret_point == 0xfffe || *ret_point == 0xffff ? 0 : (size_t)length;
}

/* Unicode's Bidi_Control: these make what follows them appear in another order. */
static bool changes_direction(uint32_t point)
{
    return point == 0x61c || point == 0x200e || point == 0x200f ||
           (point >= 0x202a && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
}

static void add_spelled(struct buffer *out, const char *data, size_t size, bool spell_controls)
{
    size_t copied = 0;
    for (size_t i = 0; i < size;) {
        uint32_t point = (uint8_t)data[i];
        if (point >= ' ' && point <= '~') {
            i++;
            continue;
        }
        size_t length = decode_utf8((const uint8_t *)data + i, size - i, &point);
        bool control = (point < 0x20 && point != '\t') || (point >= 0x7f && point < 0xa0) ||
                       changes_direction(point);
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

void text_add_json(struct buffer *out, const char *json, size_t size)
{
    size_t copied = 0;
    for (size_t i = 0; i < size; i++) {
        uint32_t point = (uint8_t)json[i];
        size_t length = point < 0x80 ? 0 : decode_utf8((const uint8_t *)json + i, size - i, &point);
        if (!length || !changes_direction(point))
            continue;
        buffer_add(out, json + copied, i - copied);
        buffer_format(out, "\\u%04x", point);
        copied = i + length;
    }
    buffer_add(out, json + copied, size - copied);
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
