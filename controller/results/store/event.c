#include "controller/results/store/event.h"

#include "base/text.h"

#include <stdlib.h>

#define DURATION_MAX_S 1e9

json_t *event_create(const char *kind)
{
    json_t *event = json_object();
    event_set_text(event, "event", kind);
    return event;
}

json_t *event_string(const char *text)
{
    if (!text || !*text)
        return json_null();
    json_t *string = json_string(text);
    if (string)
        return string;
    auto_buffer struct buffer valid = { 0 };
    text_make_valid(&valid, text, strlen(text));
    return json_string(buffer_text(&valid));
}

json_t *event_value(const char *text)
{
    return text && !*text ? json_string("") : event_string(text);
}

json_t *event_strings(const struct strings *list)
{
    json_t *array = json_array();
    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(array, event_value(list->items[i]));
    return array;
}

json_t *event_vary(const struct strings *vary)
{
    json_t *object = json_object();
    for (size_t i = 0; vary && i < vary->count; i++) {
        json_auto_t *valid = event_value(vary->items[i]);
        const char *text = json_string_value(valid), *equals = strchr(text, '=');
        json_object_setn_new(object, text, strcspn(text, "="),
                             event_value(equals ? equals + 1 : NULL));
    }
    return object;
}

json_t *event_counts(const size_t counts[STATUS_COUNT])
{
    json_t *object = json_object();
    for (enum status status = 0; status < STATUS_COUNT; status++)
        json_object_set_new(object, status_name(status), json_integer((json_int_t)counts[status]));
    return object;
}

void event_set_text(json_t *event, const char *key, const char *text)
{
    json_object_set_new_nocheck(event, key, event_string(text));
}

void event_set_seconds(json_t *event, const char *key, uint64_t ms)
{
    json_object_set_new_nocheck(event, key, json_real((double)ms / 1e3));
}

static int add_piece(const char *data, size_t size, void *out)
{
    text_add_json(out, data, size);
    return 0;
}

void event_dump(const json_t *value, struct buffer *out)
{
    json_dump_callback(value, add_piece, out,
                       JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(13));
}

/* As text, since jansson takes as long for a null as for any other field. */
void event_complete_result(const json_t *result, struct buffer *json)
{
    static const char *const always_there[] = { "reason", "host",   "device", "exit_code", "signal",
                                                "stdout", "stderr", "job",    "repro" };
    json->size--; /* the closing brace */
    for (size_t i = 0; i < COUNT_OF(always_there); i++) {
        if (json_object_get(result, always_there[i]))
            continue;
        buffer_add_text(json, ",\"");
        buffer_add_text(json, always_there[i]);
        buffer_add_text(json, "\":null");
    }
    buffer_add_text(json, "}");
}

/* Where a result's line has its test, if that needs no escapes, and its repeat's digits. */
struct result_spots {
    const char *test, *test_end, *repeat, *repeat_end;
};

static bool find_spots(const char *line, struct result_spots *ret)
{
    const char *status = string_after(line, EVENT_RESULT_PREFIX);
    const char *test =
        status ? string_after(status + strcspn(status, "\""), "\",\"test\":\"") : NULL;
    if (!test)
        return false;
    *ret = (struct result_spots){ test, test + strcspn(test, "\"\\") };
    static const char key[] = "},\"repeat\":";
    const char *repeat = strstr(ret->test_end, key);
    ret->repeat = repeat ? repeat + strlen(key) : ret->test_end;
    ret->repeat_end = ret->repeat + strspn(ret->repeat, "0123456789");
    return *ret->test_end == '"';
}

const json_t *event_parse(struct event_parser *parser, const char *line, size_t size)
{
    auto_buffer struct buffer form = { 0 };
    struct result_spots spots = { 0 };
    if (strlen(line) == size && find_spots(line, &spots)) {
        buffer_reserve(&form, size);
        buffer_add(&form, line, (size_t)(spots.test - line));
        buffer_add(&form, spots.test_end, (size_t)(spots.repeat - spots.test_end));
        /* A mark, so that a line with no digits there has another form. */
        buffer_add_text(&form, spots.repeat < spots.repeat_end ? "\n" : "");
        buffer_add_text(&form, spots.repeat_end);
    }
    json_t *test = NULL;
    if (form.size && parser->event && string_is(form.data, parser->form.data))
        test = json_stringn(spots.test, (size_t)(spots.test_end - spots.test));
    if (test) {
        json_object_set_new_nocheck(parser->event, "test", test);
        if (spots.repeat < spots.repeat_end)
            json_object_set_new_nocheck(parser->event, "repeat",
                                        json_integer(strtoll(spots.repeat, NULL, 10)));
        return parser->event;
    }
    event_parser_clear(parser);
    buffer_add(&parser->form, form.data, form.size);
    return parser->event = json_loadb(line, size, 0, NULL);
}

void event_parser_clear(struct event_parser *parser)
{
    json_decref(parser->event);
    buffer_clear(&parser->form);
}

bool event_is(const json_t *event, const char *kind)
{
    return string_is(event_text(event, "event"), kind);
}

const char *event_text(const json_t *event, const char *key)
{
    const char *text = json_string_value(json_object_get(event, key));
    return text ? text : "";
}

double event_number(const json_t *event, const char *key)
{
    return json_number_value(json_object_get(event, key));
}

uint64_t event_duration_ms(const json_t *event)
{
    double seconds = event_number(event, "duration_s");
    return seconds > 0 && seconds < DURATION_MAX_S ? (uint64_t)(seconds * 1e3 + 0.999) : 0;
}

enum status event_status(const json_t *event)
{
    return status_from_name(event_text(event, "status"));
}

bool event_fails(const json_t *result)
{
    const json_t *unexpected = json_object_get(result, "unexpected");
    return json_is_boolean(unexpected) ? json_is_true(unexpected)
                                       : status_is_failure(event_status(result));
}

const json_t *event_attempt(const json_t *result, size_t index)
{
    const json_t *earlier = json_object_get(result, "earlier");
    return index == json_array_size(earlier) ? result : json_array_get(earlier, index);
}

/* What sets a result's cell apart: "gen12-a, ZE_DEBUG=1". */
static char *cell_of(const json_t *result)
{
    auto_strings struct strings parts = { 0 };
    if (*event_text(result, "cell"))
        strings_add(&parts, event_text(result, "cell"));
    json_t *vary = json_object_get(result, "vary"), *value;
    const char *name;
    json_object_foreach(vary, name, value)
        strings_format(&parts, "%s%s%s", name, json_is_string(value) ? "=" : " unset",
                       event_text(vary, name));
    return strings_join(&parts, ", ");
}

char *event_title(const json_t *result)
{
    auto_buffer struct buffer title = { 0 };
    auto_free char *cell = cell_of(result);
    buffer_add_text(&title, event_text(result, "test"));
    if (*cell)
        buffer_format(&title, " [%s]", cell);
    if (event_number(result, "repeat") > 0)
        buffer_format(&title, " #%.0f", event_number(result, "repeat"));
    return xstrdup(buffer_text(&title));
}

char *event_place(const json_t *attempt)
{
    const char *device = event_text(attempt, "device");
    return xformat("%s%s%s", event_text(attempt, "host"), *device ? "/" : "", device);
}

char *event_cause(const json_t *attempt)
{
    if (*event_text(attempt, "reason"))
        return xstrdup(event_text(attempt, "reason"));
    if (*event_text(attempt, "signal"))
        return xformat("killed by %s", event_text(attempt, "signal"));
    double code = event_number(attempt, "exit_code");
    return code > 0 ? xformat("exit code %.0f", code) : xstrdup("");
}
