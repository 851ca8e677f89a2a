#include "base/strings.h"

#include "base/buffer.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>

const char *string_after(const char *text, const char *prefix)
{
    for (; *prefix; prefix++, text++)
        if (*text != *prefix)
            return NULL;
    return text;
}

bool string_ends_with(const char *text, const char *suffix)
{
    size_t size = strlen(text), suffix_size = strlen(suffix);
    return size >= suffix_size && strcmp(text + size - suffix_size, suffix) == 0;
}

bool string_among(const char *text, const char *const *list)
{
    while (*list && strcmp(*list, text) != 0)
        list++;
    return *list != NULL;
}

bool string_matches_any(const char *text, const char *const *globs)
{
    while (*globs && fnmatch(*globs, text, 0) != 0)
        globs++;
    return *globs != NULL;
}

char *string_trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    size_t size = strlen(text);
    while (size && isspace((unsigned char)text[size - 1]))
        text[--size] = 0;
    return text;
}

static void strings_take(struct strings *list, char *text)
{
    list->items = array_grow(list->items, list->count + 2, &list->capacity, sizeof(char *));
    list->items[list->count++] = text;
    list->items[list->count] = NULL;
}

void strings_add(struct strings *list, const char *text)
{
    strings_take(list, xstrdup(text));
}

void strings_add_new(struct strings *list, const char *text)
{
    if (!strings_contain(list, text))
        strings_add(list, text);
}

void strings_add_all(struct strings *list, const struct strings *more)
{
    array_each(text, more)
        strings_add(list, *text);
}

void strings_format(struct strings *list, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    strings_take(list, xvformat(format, args));
    va_end(args);
}

void strings_split(struct strings *list, const char *text, const char *separators)
{
    while (*(text += strspn(text, separators))) {
        size_t size = strcspn(text, separators);
        strings_take(list, xstrndup(text, size));
        text += size;
    }
}

bool strings_contain(const struct strings *list, const char *text)
{
    return string_among(text, strings_list(list));
}

static int compare_strings(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void strings_sort(struct strings *list)
{
    array_sort(list, compare_strings);
}

char *strings_join(const struct strings *list, const char *separator)
{
    auto_buffer struct buffer joined = { 0 };
    for (size_t i = 0; i < list->count; i++) {
        buffer_add_text(&joined, i ? separator : "");
        buffer_add_text(&joined, list->items[i]);
    }
    return xstrdup(buffer_text(&joined));
}

const char *const *strings_list(const struct strings *list)
{
    static const char *const none[] = { NULL };
    return list->items ? (const char *const *)list->items : none;
}

void strings_clear(struct strings *list)
{
    array_each(text, list)
        free(*text);
    free(list->items);
    *list = (struct strings){ 0 };
}

enum {
    SUGGESTION_MAX_BYTES = 64
};

static size_t edit_distance(const char *a, const char *b)
{
    size_t row[SUGGESTION_MAX_BYTES + 1] = { 0 }, width = strnlen(b, SUGGESTION_MAX_BYTES);
    for (size_t j = 0; j <= width; j++)
        row[j] = j;
    for (size_t i = 0; a[i] && i < SUGGESTION_MAX_BYTES; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= width; j++) {
            size_t replaced =
                diagonal + (tolower((unsigned char)a[i]) != tolower((unsigned char)b[j - 1]));
            diagonal = row[j];
            row[j] = SMALLER(replaced, SMALLER(row[j], row[j - 1]) + 1);
        }
    }
    return row[width];
}

void suggestion_offer(struct suggestion *suggestion, const char *known)
{
    size_t distance = edit_distance(suggestion->typed, known);
    if (!suggestion->best || distance < suggestion->distance) {
        suggestion->best = known;
        suggestion->distance = distance;
    }
}
