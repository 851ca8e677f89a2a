/* An event is one JSON object: a line of a journal and of --json. docs/reports.md lists the fields.
 * A field that is missing, or of another type, reads as empty. */
#pragma once

#include "base/buffer.h"
#include "base/strings.h"
#include "controller/model/status.h"

#include <jansson.h>

/* How the line of a result, and of a pass, begins. Readers need not parse what they only count. */
#define EVENT_RESULT_PREFIX "{\"event\":\"result\",\"status\":\""
#define EVENT_PASS_PREFIX EVENT_RESULT_PREFIX "pass\","

json_t *event_create(const char *kind);
/* JSON holds only UTF-8, so other bytes are spelled \xNN. NULL and "" become null. */
json_t *event_string(const char *text);
/* The same, but "" stays a string. */
json_t *event_value(const char *text);
json_t *event_strings(const struct strings *list);
/* An object from each NAME=VALUE, with null for a NAME that is unset. `vary` may be NULL. */
json_t *event_vary(const struct strings *vary);
/* An object with a count for each status. */
json_t *event_counts(const size_t counts[STATUS_COUNT]);
void event_set_text(json_t *event, const char *key, const char *text);
void event_set_seconds(json_t *event, const char *key, uint64_t ms);
/* Adds the value as compact JSON with no newline. */
void event_dump(const json_t *value, struct buffer *out);
/* Adds to a result's dump, as null, the fields that it lacks and that every result has. */
void event_complete_result(const json_t *result, struct buffer *json);

/* Reads a journal's lines. A run that is stopped can leave a million results that differ only in
 * their test and repeat, and of those only the first is parsed. */
struct event_parser {
    json_t *event;
    struct buffer form; /* the line of `event` without those two values, or empty */
};

/* `line` ends with a zero byte. The event lasts until the next call, and is NULL for damage. */
const json_t *event_parse(struct event_parser *parser, const char *line, size_t size);
void event_parser_clear(struct event_parser *parser);

bool event_is(const json_t *event, const char *kind);
const char *event_text(const json_t *event, const char *key) NEVER_NULL;
double event_number(const json_t *event, const char *key);
uint64_t event_duration_ms(const json_t *event);
enum status event_status(const json_t *event);
/* Whether a result makes its run fail. */
bool event_fails(const json_t *result);

/* A result's attempts. The last is the result itself. Gives NULL past the end. */
const json_t *event_attempt(const json_t *result, size_t index);
/* The test's name with its cell and repeat. */
char *event_title(const json_t *result) NEVER_NULL;
/* "HOST", or "HOST/DEVICE". */
char *event_place(const json_t *attempt) NEVER_NULL;
/* The reason, or else how the process ended if that was not with 0. */
char *event_cause(const json_t *attempt) NEVER_NULL;
