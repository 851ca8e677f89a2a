/* What all HTML pages have around their own parts: frame.html, page.css and common.js. The frame's
 * policy lets nothing load from elsewhere. A page's data, as display_json() adds it, goes between
 * these two calls. */
#pragma once

#include "base/buffer.h"

/* `body` has one "@@", where `summary` goes as text. */
void page_frame_begin(struct buffer *out, const char *style, const char *body, const char *summary);
/* `scripts` ends with NULL. */
void page_frame_end(struct buffer *out, const char *const *scripts);
