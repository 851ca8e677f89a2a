/* Makes a test's name and output plain text wherever they are shown. The text is valid UTF-8, holds
 * no control character but tabs and line ends, and no CI system takes it for a command. */
#pragma once

#include "base/buffer.h"

/* Keeps line ends, and drops colour codes. */
void display_text(struct buffer *out, const char *data, size_t size);
/* Adds to a line. The caller starts it with something of its own, since GitHub takes a line that
 * starts with "::" for a command. */
void display_inline(struct buffer *out, const char *format, ...) PRINTF(2, 3);
/* The same, and ends the line. */
#define display_line(out, ...) (display_inline(out, __VA_ARGS__), buffer_add_text(out, "\n"))
/* Adds each line of the text with `prefix` before it and a line end after it. */
void display_quoted(struct buffer *out, const char *prefix, const char *text);

enum markup_place {
    MARKUP_CONTENT,
    MARKUP_ONE_LINE /* an attribute, or HTML inside Markdown */
};
/* For XML and HTML. */
void display_markup(struct buffer *out, const char *text, enum markup_place place);
/* Adds JSON with the same meaning, in which neither HTML nor a CI system finds anything. */
void display_json(struct buffer *out, const char *json);
/* How much of a commit to show: the start of a hash, or all of anything else. */
int display_commit_size(const char *commit);
