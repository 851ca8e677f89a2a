/* A record is one JSON object: a line of a journal and of --json. docs/reports.md lists the fields.
 * A field that is missing, or of another type, reads as empty. */
#pragma once

#include "base/buffer.h"
#include "base/strings.h"
#include "controller/model/status.h"

#include <jansson.h>

/* How the line of a pass begins. Readers that only count passes need not parse them. */
#define RECORD_PASS_PREFIX "{\"event\":\"result\",\"status\":\"pass\","

json_t *record_new(const char *event);
/* JSON holds only UTF-8, so other bytes are spelled \xNN. NULL and "" become null. */
json_t *record_string(const char *text);
/* The same, but "" stays a string. */
json_t *record_value(const char *text);
json_t *record_strings(const struct strings *list);
/* An object from each NAME=VALUE, with null for a NAME that is unset. `vary` may be NULL. */
json_t *record_vary(const struct strings *vary);
/* An object with a count for each status. */
json_t *record_counts(const size_t counts[STATUS_COUNT]);
void record_set(json_t *record, const char *key, const char *text);
void record_set_seconds(json_t *record, const char *key, uint64_t ms);
/* Adds the value as compact JSON with no newline. */
void record_dump(const json_t *value, struct buffer *out);

bool record_is(const json_t *record, const char *event);
const char *record_text(const json_t *record, const char *key) NEVER_NULL;
double record_number(const json_t *record, const char *key);
uint64_t record_duration_ms(const json_t *record);
enum status record_status(const json_t *record);
/* Whether a result makes its run fail. */
bool record_fails(const json_t *result);

/* A result's attempts. The last is the result itself. Gives NULL past the end. */
const json_t *record_attempt(const json_t *result, size_t index);
/* The test's name with its cell and repeat. */
char *record_title(const json_t *result) NEVER_NULL;
/* "HOST", or "HOST/DEVICE". */
char *record_place(const json_t *attempt) NEVER_NULL;
/* The reason, or else how the process ended if that was not with 0. */
char *record_cause(const json_t *attempt) NEVER_NULL;
