/* A run's `why` events, for its reports. */
#pragma once

#include "controller/results/store/event.h"

/* Zeroed, it has none. */
struct explanations {
    json_t *list;    /* or NULL */
    json_t *by_test; /* arrays of those, also under the tests that crashed alike */
};

void explanations_add(struct explanations *explanations, const json_t *event);
/* The text that explains a result's failure, or NULL. The caller frees it. */
char *explanations_find(const struct explanations *explanations, const json_t *result);
/* Adds all of them, with their texts lined up. */
void explanations_add_text(const struct explanations *explanations, struct buffer *out);
void explanations_clear(struct explanations *explanations);

/* Adds the test's name, in a column of at least that width, and the text beside it. */
void explanation_add_text(const json_t *event, size_t name_width, struct buffer *out);
