/* The format is defined by LLVM's InstrProfData.inc: a header of 64-bit words, the build ids, a
 * record for each function, the counters, the bitmaps of MC/DC, the names, and any value profiles.
 */
#include "controller/files/return/profraw.h"

#include <string.h>

#define MAGIC 0xff6c70726f667281ULL
#define VARIANT_BYTE_COUNTERS (1ULL << 60)

enum {
    /* Places in the header, which are the same in all layouts below. */
    AT_VERSION = 1,
    AT_IDS_SIZE,
    AT_FUNCTIONS,
    AT_PADDING_BEFORE,
    AT_COUNTERS,
    AT_PADDING_AFTER,
};

static const struct profile_layout {
    uint32_t first_version, last_version;
    size_t header_words, function_bytes, names_size_at;
    bool has_bitmaps; /* then their size and their padding come just before the names' size */
} layouts[] = {
    { 7, 8, 11, 48, 7, false },
    { 9, 9, 14, 64, 9, true },
    { 10, 10, 16, 64, 9, true },
};

/* In bytes from the start of the file. */
struct profile_parts {
    size_t functions, function_bytes, function_count;
    size_t counters, counters_end, bitmaps, bitmaps_end, names;
    size_t sizes_end; /* of the header's words that say how large the parts are */
};

static uint64_t word_at(const char *data, size_t index)
{
    uint64_t word;
    memcpy(&word, data + index * sizeof word, sizeof word);
    return word;
}

bool profraw_is_profile(const struct buffer *bytes)
{
    return bytes->size >= 16 && word_at(bytes->data, 0) == MAGIC;
}

/* Gives false unless the file is one profile in a known layout, with no value profiles. */
static bool find_parts(const struct buffer *bytes, struct profile_parts *ret)
{
    const char *data = bytes->data;
    uint64_t version = word_at(data, AT_VERSION);
    const struct profile_layout *layout = layouts;
    while ((uint32_t)version < layout->first_version || (uint32_t)version > layout->last_version)
        if (++layout == layouts + COUNT_OF(layouts))
            return false;
    if ((version & VARIANT_BYTE_COUNTERS) || bytes->size < layout->header_words * 8)
        return false;
    for (size_t i = AT_IDS_SIZE; i <= layout->names_size_at; i++)
        if (word_at(data, i) > bytes->size)
            return false;
    ret->sizes_end = (layout->names_size_at + 1) * 8;
    ret->functions = layout->header_words * 8 + word_at(data, AT_IDS_SIZE);
    ret->function_bytes = layout->function_bytes;
    ret->function_count = word_at(data, AT_FUNCTIONS);
    ret->counters = ret->functions + ret->function_count * ret->function_bytes +
                    word_at(data, AT_PADDING_BEFORE);
    ret->counters_end = ret->counters + word_at(data, AT_COUNTERS) * 8;
    ret->bitmaps = ret->bitmaps_end = ret->names =
        ret->counters_end + word_at(data, AT_PADDING_AFTER);
    if (layout->has_bitmaps) {
        ret->bitmaps_end += word_at(data, layout->names_size_at - 2);
        ret->names = ret->bitmaps_end + word_at(data, layout->names_size_at - 1);
    }
    return ret->names + (word_at(data, layout->names_size_at) + 7) / 8 * 8 == bytes->size;
}

/* A function's record begins with the hashes of its name and of its code. */
static bool have_same_functions(const char *a, const char *b, const struct profile_parts *parts)
{
    for (size_t i = 0, at = parts->functions; i < parts->function_count;
         i++, at += parts->function_bytes)
        if (memcmp(a + at, b + at, 16) != 0)
            return false;
    return true;
}

bool profraw_add(const struct buffer *older, const struct buffer *newer, struct buffer *out)
{
    if (!profraw_is_profile(older) || !profraw_is_profile(newer))
        return false;
    struct profile_parts parts;
    if (older->size != newer->size || !find_parts(newer, &parts) ||
        memcmp(older->data, newer->data, parts.sizes_end) != 0 ||
        !have_same_functions(older->data, newer->data, &parts)) {
        buffer_add(out, older->data, older->size);
        buffer_add(out, "\0\0\0\0\0\0\0", -older->size % 8);
        buffer_add(out, newer->data, newer->size);
        return true;
    }
    char *sum = memcpy(buffer_reserve(out, newer->size), newer->data, newer->size);
    for (size_t at = parts.counters; at < parts.counters_end; at += 8) {
        uint64_t count = word_at(sum + at, 0) + word_at(older->data + at, 0);
        memcpy(sum + at, &count, sizeof count);
    }
    for (size_t at = parts.bitmaps; at < parts.bitmaps_end; at++)
        sum[at] = (char)(sum[at] | older->data[at]);
    buffer_commit(out, newer->size);
    return true;
}
