#include "controller/results/formats/explanations.h"

#include "controller/results/formats/display.h"

#include <stdlib.h>

enum {
    EXPLANATIONS_MAX = 10000,
    NAME_COLUMN_MAX = 32 /* a longer name gets a line of its own */
};

static void file_under(struct explanations *explanations, const char *test, json_t *event)
{
    if (test && !json_object_get(explanations->by_test, test))
        json_object_set_new(explanations->by_test, test, json_array());
    json_array_append(json_object_get(explanations->by_test, test), event);
}

void explanations_add(struct explanations *explanations, const json_t *event)
{
    if (!explanations->list)
        *explanations = (struct explanations){ json_array(), json_object() };
    if (json_array_size(explanations->list) == EXPLANATIONS_MAX)
        return;
    json_t *copy = json_deep_copy(event), *alike = json_object_get(copy, "alike");
    json_array_append_new(explanations->list, copy);
    file_under(explanations, event_text(copy, "test"), copy);
    for (size_t i = 0; i < json_array_size(alike); i++)
        file_under(explanations, json_string_value(json_array_get(alike, i)), copy);
}

char *explanations_find(const struct explanations *explanations, const json_t *result)
{
    const char *test = event_text(result, "test");
    const json_t *events = json_object_get(explanations->by_test, test);
    for (size_t i = 0; i < json_array_size(events) && status_had_failure(event_status(result));
         i++) {
        const json_t *event = json_array_get(events, i);
        if (!string_is(event_text(event, "test"), test))
            return xformat("it crashed like %s: %s", event_text(event, "test"),
                           event_text(event, "text"));
        if (json_equal(json_object_get(event, "vary"), json_object_get(result, "vary")))
            return xstrdup(event_text(event, "text"));
    }
    return NULL;
}

static char *shown_name(const json_t *event)
{
    auto_free char *title = event_title(event);
    auto_buffer struct buffer name = { 0 };
    display_inline(&name, "%s", title);
    return xstrdup(buffer_text(&name));
}

/* Each line starts with a mark, since GitHub takes one that starts with "::" for a command. */
void explanation_add_text(const json_t *event, size_t name_width, struct buffer *out)
{
    auto_free char *name = shown_name(event);
    bool fits = strlen(name) <= NAME_COLUMN_MAX;
    int width = (int)(fits ? LARGER(name_width, strlen(name)) : LARGER(name_width, 2));
    if (!fits)
        buffer_format(out, "?  %s\n", name);
    auto_strings struct strings lines = { 0 };
    strings_split(&lines, event_text(event, "text"), "\n");
    for (size_t i = 0; i < lines.count; i++) {
        buffer_format(out, "?  %-*s  ", width, fits && !i ? name : "");
        display_line(out, "%s", lines.items[i]);
    }
}

void explanations_add_text(const struct explanations *explanations, struct buffer *out)
{
    size_t count = json_array_size(explanations->list), width = 0;
    for (size_t i = 0; i < count; i++) {
        auto_free char *name = shown_name(json_array_get(explanations->list, i));
        width = strlen(name) <= NAME_COLUMN_MAX ? LARGER(width, strlen(name)) : width;
    }
    for (size_t i = 0; i < count; i++)
        explanation_add_text(json_array_get(explanations->list, i), width, out);
}

void explanations_clear(struct explanations *explanations)
{
    json_decref(explanations->list);
    json_decref(explanations->by_test);
}
