#include "controller/results/formats/display.h"

#include "base/strings.h"
#include "base/text.h"

#include <stdlib.h>

/* Wherever these stand in a line, GitHub, Azure Pipelines, TeamCity or a reader of JUnit acts on
 * them. Spelling the second character is enough to stop that. */
static bool starts_command(const char *text)
{
    static const char *const commands[] = { "##[", "##vso[", "##teamcity[", "[[ATTACHMENT|" };
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (text[0] == text[1] && strncasecmp(text, commands[i], strlen(commands[i])) == 0)
            return true;
    return false;
}

static void add_line(struct buffer *out, const char *data, size_t size)
{
    auto_buffer struct buffer escaped = { 0 };
    text_escape(&escaped, data, size);
    for (const char *text = buffer_text(&escaped); *text;) {
        size_t taken = strcspn(text + 1, "#[") + 1;
        if (starts_command(text)) {
            buffer_format(out, "%c\\x%02x", text[0], text[1]);
            taken = 2;
        } else {
            buffer_add(out, text, taken);
        }
        text += taken;
    }
}

/* The size of the colour code that `data` starts with, or 0. */
static size_t colour_code_size(const char *data, size_t size)
{
    if (size < 3 || data[0] != '\033' || data[1] != '[')
        return 0;
    size_t end = 2;
    while (end < size && data[end] >= '0' && data[end] <= ';')
        end++;
    return end < size && data[end] == 'm' ? end + 1 : 0;
}

void display_text(struct buffer *out, const char *data, size_t size)
{
    auto_buffer struct buffer line = { 0 };
    for (size_t i = 0; i < size; i++) {
        size_t colour = colour_code_size(data + i, size - i);
        if (colour) {
            i += colour - 1;
        } else if (data[i] == '\n') {
            add_line(out, line.data, line.size);
            buffer_add_text(out, "\n");
            buffer_consume(&line, line.size);
        } else if (data[i] != '\r' || i + 1 == size || data[i + 1] != '\n') {
            size_t end = i + 1;
            while (end < size && (uint8_t)data[end] >= ' ')
                end++;
            buffer_add(&line, data + i, end - i);
            i = end - 1;
        }
    }
    add_line(out, line.data, line.size);
}

void display_inline(struct buffer *out, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    auto_free char *text = xvformat(format, args);
    va_end(args);
    add_line(out, text, strlen(text));
}

void display_quoted(struct buffer *out, const char *prefix, const char *text)
{
    while (text && *text) {
        size_t size = strcspn(text, "\n");
        buffer_add_text(out, prefix);
        add_line(out, text, size);
        buffer_add_text(out, "\n");
        text += size + (text[size] != 0);
    }
}

void display_markup(struct buffer *out, const char *text, enum markup_place place)
{
    auto_buffer struct buffer plain = { 0 };
    display_text(&plain, text, strlen(text));
    const char *special = place == MARKUP_ONE_LINE ? "&<>\"'\n\t" : "&<>";
    for (text = buffer_text(&plain); *text;) {
        size_t size = strcspn(text, special);
        buffer_add(out, text, size);
        text += size;
        if (*text)
            buffer_format(out, "&#%d;", *text++);
    }
}

void display_json(struct buffer *out, const char *json)
{
    /* Neither character can stand outside a string, or be part of an escape. */
    while (*json) {
        size_t size = strcspn(json, "<#");
        buffer_add(out, json, size);
        json += size;
        if (*json == '#' && !starts_command(json))
            buffer_add(out, json++, 1);
        else if (*json)
            buffer_format(out, "\\u%04x", *json++);
    }
}

int display_commit_size(const char *commit)
{
    size_t size = strlen(commit);
    /* Ten digits tell apart the commits of the largest projects. */
    return size >= 40 && strspn(commit, "0123456789abcdef") == size ? 10 : (int)size;
}
