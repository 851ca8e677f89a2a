/* Sees through `env`, `not`, `timeout` and their like to the program that they run. Nothing here
 * touches the file system. */
#pragma once

#include "base/strings.h"

/* What `env` asked for is taken out of the command, so that pins can be held against it. */
struct unwrapped {
    ARRAY(const char *) words;   /* borrowed; never empty */
    ARRAY(size_t) programs;      /* the places in `words` of each wrapper, and of the program */
    ARRAY(const char *) changes; /* "NAME=VALUE", "NAME" to unset it, or "" to unset all */
    const char *folder;          /* from a leading `env -C`, or NULL */
};

/* `words` is not empty, and ends with NULL. */
void wrappers_remove(const char *const *words, struct unwrapped *ret);
void unwrapped_clear(struct unwrapped *command);
#define auto_unwrapped __attribute__((cleanup(unwrapped_clear)))
