#include "controller/results/formats/frame.h"

#include "controller/results/formats/display.h"

#include <string.h>

extern const char embedded_frame_html[], embedded_page_css[], embedded_common_js[];

/* Adds the part of a template that follows that many gaps, up to the next one. */
static void add_part(struct buffer *out, const char *template, unsigned gaps)
{
    while (gaps--)
        template = strstr(template, "@@") + 2;
    const char *end = strstr(template, "@@");
    buffer_add(out, template, end ? (size_t)(end - template) : strlen(template));
}

void page_frame_begin(struct buffer *out, const char *style, const char *body, const char *summary)
{
    add_part(out, embedded_frame_html, 0);
    buffer_format(out, "%s%s", embedded_page_css, style);
    add_part(out, embedded_frame_html, 1);
    add_part(out, body, 0);
    display_markup(out, summary, MARKUP_CONTENT);
    add_part(out, body, 1);
    add_part(out, embedded_frame_html, 2);
}

void page_frame_end(struct buffer *out, const char *const *scripts)
{
    add_part(out, embedded_frame_html, 3);
    buffer_add_text(out, embedded_common_js);
    for (; *scripts; scripts++)
        buffer_add_text(out, *scripts);
    add_part(out, embedded_frame_html, 4);
}
