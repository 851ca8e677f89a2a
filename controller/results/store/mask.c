#include "controller/results/store/mask.h"

#include "base/text.h"
#include "base/words.h"
#include "controller/results/store/event.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    VALUE_MIN_BYTES = 4
};

void mask_add_secrets(struct strings *values, const struct strings *variable_names)
{
    array_each(name, variable_names) {
        const char *value = getenv(*name);
        if (!value || strlen(value) < VALUE_MIN_BYTES)
            continue;
        strings_add_new(values, value);
        /* Events spell the bytes that are not UTF-8. */
        json_auto_t *spelled = event_string(value);
        strings_add_new(values, json_string_value(spelled));
        /* Evidence and repro lines spell control characters too. */
        auto_buffer struct buffer escaped = { 0 };
        text_escape_string(&escaped, value);
        strings_add_new(values, escaped.data);
        /* One program is named by its quoted command line. */
        auto_buffer struct buffer quoted = { 0 };
        words_quote(&quoted, value);
        if (!strstr(quoted.data, value)) {
            quoted.data[quoted.size - 1] = 0;
            strings_add_new(values, strchr(quoted.data, '\'') + 1);
        }
    }
}

/* How much of `data` the longest value that fits there covers, or 0. `ret_is_cut` says whether one
 * would go on past the data's end. */
static size_t match(const struct strings *values, const char *data, size_t size, bool *ret_is_cut)
{
    size_t longest = 0;
    array_each(value, values) {
        size_t length = **value == *data ? strlen(*value) : 0;
        if (!length || memcmp(data, *value, SMALLER(length, size)) != 0)
            continue;
        if (length > size)
            *ret_is_cut = true;
        else
            longest = LARGER(longest, length);
    }
    return longest;
}

void mask_move(const struct strings *values, struct buffer *in, bool is_end, struct buffer *out)
{
    size_t plain = 0;
    while (plain < in->size) {
        bool is_cut = false;
        size_t length = match(values, in->data + plain, in->size - plain, &is_cut);
        if (is_cut && !is_end)
            break;
        if (!length) {
            plain++;
            continue;
        }
        buffer_add(out, in->data, plain);
        buffer_add_text(out, "<secret>");
        buffer_consume(in, plain + length);
        plain = 0;
    }
    buffer_add(out, in->data, plain);
    buffer_consume(in, plain);
}

char *mask_text(const struct strings *values, const char *text)
{
    auto_buffer struct buffer in = { 0 }, out = { 0 };
    buffer_add_text(&in, text ? text : "");
    mask_move(values, &in, true, &out);
    return xstrdup(buffer_text(&out));
}

void mask_cut_text(const struct strings *values, char *text, size_t size)
{
    auto_buffer struct buffer in = { 0 }, out = { 0 };
    buffer_add_text(&in, text);
    bool is_full = in.size + 1 == size;
    mask_move(values, &in, false, &out);
    bool is_hidden = in.size >= VALUE_MIN_BYTES || (in.size && is_full);
    snprintf(text, size, "%s%s", buffer_text(&out), is_hidden ? "<secret>" : buffer_text(&in));
}

static void mask_value(const struct strings *values, json_t *value)
{
    if (json_is_string(value)) {
        auto_free char *masked = mask_text(values, json_string_value(value));
        json_string_set(value, masked);
    }
    for (size_t i = 0; i < json_array_size(value); i++)
        mask_value(values, json_array_get(value, i));
    mask_event(values, value);
}

void mask_event(const struct strings *values, json_t *event)
{
    static const char *const own[] = { "event",  "status", "signal", "version", "run",
                                       "folder", "id",     "setup",  "job",     "stdout",
                                       "stderr", "files",  NULL };
    const char *key;
    json_t *value;
    if (!values->count)
        return;
    json_object_foreach(event, key, value)
        if (!string_among(key, own))
            mask_value(values, value);
}
