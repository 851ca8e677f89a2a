/* The files of coverage counters that tests write. */
#include "../fuzz.h"

#include "controller/files/return/gcda.h"
#include "controller/files/return/profraw.h"

/* A sum that was made can be added to again. */
static void add_with(bool (*add)(const struct buffer *, const struct buffer *, struct buffer *),
                     const struct buffer *older, const struct buffer *newer)
{
    auto_buffer struct buffer sum = { 0 }, again = { 0 };
    if (add(older, newer, &sum)) {
        require(sum.size >= 12);
        (void)add(&sum, newer, &again);
    }
}

FUZZ_TARGET(counters)
{
    auto_buffer struct buffer older = { 0 }, newer = { 0 };
    buffer_add(&older, input.text, input.size / 2);
    buffer_add(&newer, input.text + older.size, input.size - older.size);
    add_with(gcda_add, &older, &newer);
    add_with(profraw_add, &older, &newer);
}
