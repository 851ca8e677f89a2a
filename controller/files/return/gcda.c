/* The format is described in GCC's gcov-io.h: a header, and then records of 32-bit words, each
 * after its tag and its length. A function's record is followed by one for each kind of counter. */
#include "controller/files/return/gcda.h"

#include <stdlib.h>
#include <string.h>

#define MAGIC 0x67636461U
#define TAG_FUNCTION 0x01000000U
#define TAG_COUNTERS 0x01a10000U
#define TAG_OBJECT_SUMMARY 0xa1000000U
#define TAG_PROGRAM_SUMMARY 0xa3000000U

enum {
    /* The kinds of counter since GCC 11. Arcs were always the first. */
    KIND_ARCS,
    KIND_INTERVAL,
    KIND_POWER_OF_TWO,
    KIND_TOP_VALUES,
    KIND_INDIRECT_CALLS,
    KIND_AVERAGE,
    KIND_BITS,
    KIND_FIRST_CALL,
    KIND_CONDITIONS,
    KIND_PATHS,

    TOP_VALUES_MAX = 32
};

struct gcda_file {
    const char *at, *end;
    unsigned version; /* GCC's major one, which Clang imitates */
};

struct gcda_record {
    uint32_t tag;      /* 0 at the end */
    size_t count;      /* of words */
    const char *words; /* NULL if all are zero */
};

struct wide_counters {
    int64_t *items;
    size_t count, capacity;
};

static uint32_t word_at(const char *words, size_t index)
{
    uint32_t word = 0;
    if (words)
        memcpy(&word, words + index * sizeof word, sizeof word);
    return word;
}

static int64_t counter_at(const struct gcda_record *record, size_t index)
{
    return (int64_t)(word_at(record->words, 2 * index) |
                     (uint64_t)word_at(record->words, 2 * index + 1) << 32);
}

static void add_word(struct buffer *out, uint32_t word)
{
    buffer_add(out, &word, sizeof word);
}

static int64_t sum_of(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a + (uint64_t)b);
}

/* Since GCC 12 a length is in bytes, and the header ends with a checksum of the code. */
static size_t units_per_word(const struct gcda_file *file)
{
    return file->version >= 12 ? 4 : 1;
}

static bool open_file(const struct buffer *bytes, struct gcda_file *ret)
{
    if (bytes->size < 16 || word_at(bytes->data, 0) != MAGIC)
        return false;
    /* "B22*" is 12.2, and "408*" is 4.8. */
    uint32_t version = word_at(bytes->data, 1);
    unsigned first = version >> 24, second = version >> 16 & 0xff;
    ret->version = first >= 'A' ? (first - 'A') * 10 + second - '0' : first - '0';
    ret->at = bytes->data + (ret->version >= 12 ? 16 : 12);
    ret->end = bytes->data + bytes->size;
    return true;
}

/* A negative length stands for that many zeros. */
static bool read_record(struct gcda_file *file, struct gcda_record *ret)
{
    size_t left = (size_t)(file->end - file->at);
    *ret = (struct gcda_record){ .tag = left >= 4 ? word_at(file->at, 0) : 0 };
    if (!ret->tag || left < 8)
        return !ret->tag && left % 4 == 0;
    int64_t length = (int32_t)word_at(file->at, 1);
    ret->count = (size_t)llabs(length) / units_per_word(file);
    ret->words = length < 0 ? NULL : file->at + 8;
    size_t size = 8 + (ret->words ? ret->count * 4 : 0);
    if (size > left)
        return false;
    file->at += size;
    return true;
}

static void add_record(const struct gcda_file *file, const struct gcda_record *record,
                       struct buffer *out)
{
    uint32_t length = (uint32_t)(record->count * units_per_word(file));
    add_word(out, record->tag);
    add_word(out, record->words ? length : 0 - length);
    if (record->words)
        buffer_add(out, record->words, record->count * 4);
}

static bool is_counters(uint32_t tag)
{
    return tag >> 24 == TAG_COUNTERS >> 24 && tag >= TAG_COUNTERS;
}

/* Copies the records of counters that come next. */
static bool copy_counters(struct gcda_file *file, struct buffer *out)
{
    struct gcda_record record;
    while (file->end - file->at >= 4 && is_counters(word_at(file->at, 0))) {
        if (!read_record(file, &record))
            return false;
        add_record(file, &record, out);
    }
    return true;
}

/* Adds one site's total and its pairs of a value and a count to the site that starts at `site`. A
 * negative total says that some values found no room. */
static bool add_top_values(const struct gcda_record *record, size_t *at, struct wide_counters *sums,
                           size_t site)
{
    size_t end = record->count / 2;
    if (end - *at < 2 || (uint64_t)counter_at(record, *at + 1) > (end - *at - 2) / 2)
        return false;
    int64_t total = counter_at(record, (*at)++), so_far = sums->items[site];
    bool is_full = total < 0 || so_far < 0;
    for (int64_t pairs = counter_at(record, (*at)++); pairs > 0; pairs--, *at += 2) {
        size_t pair = site + 2;
        while (pair < sums->count && sums->items[pair] != counter_at(record, *at))
            pair += 2;
        if (pair < sums->count) {
            sums->items[pair + 1] = sum_of(sums->items[pair + 1], counter_at(record, *at + 1));
        } else if (sums->items[site + 1] < TOP_VALUES_MAX) {
            sums->items[site + 1]++;
            array_push(sums, counter_at(record, *at));
            array_push(sums, counter_at(record, *at + 1));
        } else {
            is_full = true;
        }
    }
    uint64_t size = (total < 0 ? 0 - (uint64_t)total : (uint64_t)total) +
                    (so_far < 0 ? 0 - (uint64_t)so_far : (uint64_t)so_far);
    sums->items[site] = (int64_t)(is_full ? 0 - size : size);
    return true;
}

static bool sum_top_values(const struct gcda_record *older, const struct gcda_record *newer,
                           struct wide_counters *sums)
{
    size_t in_older = 0, in_newer = 0;
    while (in_newer < newer->count / 2) {
        size_t site = sums->count;
        array_push(sums, 0);
        array_push(sums, 0);
        if (!add_top_values(newer, &in_newer, sums, site) ||
            !add_top_values(older, &in_older, sums, site))
            return false;
    }
    return in_older == older->count / 2;
}

static bool sum_counters(const struct gcda_record *older, const struct gcda_record *newer,
                         unsigned kind, struct wide_counters *sums)
{
    if (kind == KIND_TOP_VALUES || kind == KIND_INDIRECT_CALLS)
        return sum_top_values(older, newer, sums);
    if (older->count != newer->count || kind > KIND_PATHS)
        return false;
    for (size_t i = 0; i < newer->count / 2; i++) {
        int64_t a = counter_at(older, i), b = counter_at(newer, i);
        array_push(sums, kind == KIND_FIRST_CALL ? (a && b ? SMALLER(a, b) : a | b)
                         : kind >= KIND_BITS     ? a | b
                                                 : sum_of(a, b));
    }
    return true;
}

static bool add_counters(const struct gcda_file *file, const struct gcda_record *older,
                         const struct gcda_record *newer, struct buffer *out)
{
    unsigned kind = (newer->tag - TAG_COUNTERS) >> 17;
    if (!older->words && !newer->words) {
        add_record(file, newer, out);
        return older->count == newer->count;
    }
    struct wide_counters sums = { 0 };
    bool is_known =
        (kind == KIND_ARCS || file->version >= 11) && sum_counters(older, newer, kind, &sums);
    add_word(out, newer->tag);
    add_word(out, (uint32_t)(sums.count * 2 * units_per_word(file)));
    array_each(sum, &sums) {
        add_word(out, (uint32_t)*sum);
        add_word(out, (uint32_t)((uint64_t)*sum >> 32));
    }
    free(sums.items);
    return is_known;
}

/* An object's summary is the number of runs and the sum of their largest counts. A program's, from
 * before GCC 9, has the number of runs third, and nothing else that gcov reads. */
static bool add_summary(const struct gcda_file *file, const struct gcda_record *older,
                        const struct gcda_record *newer, struct buffer *out)
{
    size_t first = newer->tag == TAG_OBJECT_SUMMARY ? 0 : 2, last = first ? 2 : 1;
    if (!newer->words || older->count <= last || newer->count <= last)
        return false;
    add_word(out, newer->tag);
    add_word(out, (uint32_t)(newer->count * units_per_word(file)));
    for (size_t i = 0; i < newer->count; i++)
        add_word(out, word_at(newer->words, i) +
                          (i >= first && i <= last ? word_at(older->words, i) : 0));
    return true;
}

/* A function's record is empty if the linker took that function from another object. */
static bool add_function(struct gcda_file *files, const struct gcda_record *records,
                         struct buffer *out)
{
    size_t filled = records[1].count != 0;
    add_record(&files[filled], &records[filled], out);
    if (!records[0].count || !records[1].count)
        return copy_counters(&files[filled], out);
    return records[0].count == records[1].count && records[0].words && records[1].words &&
           memcmp(records[0].words, records[1].words, records[0].count * 4) == 0;
}

static bool add_records(struct gcda_file *files, struct buffer *out)
{
    for (;;) {
        struct gcda_record records[2];
        if (!read_record(&files[0], &records[0]) || !read_record(&files[1], &records[1]) ||
            records[0].tag != records[1].tag)
            return false;
        uint32_t tag = records[1].tag;
        if (!tag)
            return true;
        if (!(tag == TAG_FUNCTION ? add_function(files, records, out)
              : is_counters(tag)  ? add_counters(&files[1], &records[0], &records[1], out)
                                  : (tag == TAG_OBJECT_SUMMARY || tag == TAG_PROGRAM_SUMMARY) &&
                                       add_summary(&files[1], &records[0], &records[1], out)))
            return false;
    }
}

bool gcda_add(const struct buffer *older, const struct buffer *newer, struct buffer *out)
{
    struct gcda_file files[2];
    if (!open_file(older, &files[0]) || !open_file(newer, &files[1]))
        return false;
    /* The header's last word tells builds apart. */
    size_t header_size = (size_t)(files[1].at - newer->data), last = header_size / 4 - 1;
    if (word_at(older->data, 1) != word_at(newer->data, 1) ||
        word_at(older->data, last) != word_at(newer->data, last)) {
        buffer_add(out, newer->data, newer->size);
        return true;
    }
    buffer_add(out, newer->data, header_size);
    if (!add_records(files, out))
        return false;
    buffer_add(out, files[1].at, (size_t)(files[1].end - files[1].at));
    return true;
}
