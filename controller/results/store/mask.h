/* Keeps the values of --secret variables out of what is stored, even if a test prints them. */
#pragma once

#include "base/buffer.h"
#include "base/strings.h"

#include <jansson.h>

/* Adds the values that are long enough to be told from other output. */
void mask_add_secrets(struct strings *values, const struct strings *variable_names);

/* Moves `in` to `out`, with "<secret>" for each value. Unless it is the stream's end, what may be
 * the start of a value stays in `in`. */
void mask_move(const struct strings *values, struct buffer *in, bool is_end, struct buffer *out);
/* The same for a whole text, which may be NULL. */
char *mask_text(const struct strings *values, const char *text) NEVER_NULL;
/* The same in place, for a text in a buffer of `size` bytes that may have been cut, to fit or at a
 * line's end. So the start of a value at its end is masked too. */
void mask_cut_text(const struct strings *values, char *text, size_t size);
/* The same for each text in an event, but for rrun's own words, ids and paths. */
void mask_event(const struct strings *values, json_t *event);
