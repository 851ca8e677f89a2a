/* Tests on strings, and a list that owns its strings. */
#pragma once

#include "base/memory.h"

#include <string.h>

static inline bool string_is(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

/* The text after `prefix`, or NULL if it starts otherwise. */
const char *string_after(const char *text, const char *prefix);
bool string_ends_with(const char *text, const char *suffix);
/* `list` and `globs` end with NULL. */
bool string_among(const char *text, const char *const *list);
bool string_matches_any(const char *text, const char *const *globs);
/* Cuts white space from both ends, in place. */
char *string_trim(char *text);

struct strings {
    char **items; /* once set, items[count] is NULL */
    size_t count, capacity;
};

void strings_add(struct strings *list, const char *text);
void strings_add_new(struct strings *list, const char *text); /* unless it is there already */
void strings_add_all(struct strings *list, const struct strings *more);
void strings_format(struct strings *list, const char *format, ...) PRINTF(2, 3);
/* Adds each nonempty part of `text` between any of the `separators`. */
void strings_split(struct strings *list, const char *text, const char *separators);
bool strings_contain(const struct strings *list, const char *text);
void strings_sort(struct strings *list);
char *strings_join(const struct strings *list, const char *separator) NEVER_NULL;
/* The items as a list that ends with NULL, also when there are none. */
const char *const *strings_list(const struct strings *list) NEVER_NULL;
void strings_clear(struct strings *list);
#define auto_strings __attribute__((cleanup(strings_clear)))

/* Finds the known name nearest to a mistyped one: offer each, then read `best`. */
struct suggestion {
    const char *typed, *best;
    size_t distance;
};
void suggestion_offer(struct suggestion *suggestion, const char *known);
