/* Finds which of a set of names occur, as whole words, in text or in programs. */
#pragma once

#include "base/buffer.h"
#include "base/strings.h"

struct words *words_new(const struct strings *wanted);
/* Takes NULL. */
void words_free(struct words *words);

/* Both add to `found` the words that it lacks. */
void words_find(const struct words *words, const struct buffer *text, struct strings *found);
/* Takes the file's size from `room_bytes`, or skips a file that is larger. Each file is read once,
 * since the tests of a suite share their libraries. */
void words_find_in_file(struct words *words, const char *path, size_t *room_bytes,
                        struct strings *found);
