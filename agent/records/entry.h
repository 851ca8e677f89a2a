/* How records lie in a file: as entries that are found by their key, each with a version and a
 * check. No index is kept, so a torn write costs only its own entry. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum {
    ENTRY_KEY_CHARS = 16
};

struct entry_key {
    char text[ENTRY_KEY_CHARS + 1];
};

struct entry_content {
    const char *data;
    size_t size;
};

struct entry_key entry_key_of_content(const void *data, size_t size);
void entry_add(struct buffer *file, const char *key, const void *data, size_t size);
/* Gives 1, 0 if there is no whole entry of that key, or -1 if it is of a newer version. */
int entry_find(const struct buffer *file, const char *key, struct entry_content *ret,
               struct error *err);
