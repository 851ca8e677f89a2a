/* Text that is safe to show. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Adds `data` as valid UTF-8 in which every control character but a tab is spelled \xNN, byte by
 * byte. So are the characters that change the direction of text. */
void text_escape(struct buffer *out, const char *data, size_t size);
void text_escape_string(struct buffer *out, const char *text);
/* Adds `data` as valid UTF-8. Only bytes that are not are spelled \xNN. */
void text_make_valid(struct buffer *out, const char *data, size_t size);
/* Adds JSON, in which the characters that change the direction of text become \uNNNN. */
void text_add_json(struct buffer *out, const char *json, size_t size);
/* How many bytes from the start of `data` are valid UTF-8. */
size_t text_valid_size(const char *data, size_t size);
