/* After a small change, long stretches of a file lie at one distance from their old place, the
 * shift, and differ only in the addresses that they hold. So the file is compared with the base at
 * the current shift, a cell at a time, which goes nearly as fast as reading. Only where a cell
 * differs much is another shift sought, in an index of samples of the base. */
#include "controller/files/serve/matcher.h"

#include "base/fd.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    CELL_BYTES = 256,
    /* A cell with no more differing bytes than this is not searched. */
    FEW_DIFFERENCES = CELL_BYTES / 8,
    SWITCH_GAIN_LEAST = 16,
    CANDIDATES_PER_CELL_MAX = 4,
    NEAR_BYTES = 128,
    GLANCE_BYTES = 16, /* enough to rule most shifts out */
    /* Searching is slow, so where it keeps failing, up to this many cells go without. */
    SKIPPED_CELLS_MAX = 32,
    SKIPPED_BLOCKS_MAX = 16,
    READ_LEAST_BYTES = 4096,
    BACK_STEP_BYTES = 1024,

    SAMPLE_BYTES = 24,
    SAMPLE_STRIDE_LEAST = 33,
    /* A slot of the index has a sample's number plus one in these bits, and above them a part of
     * its hash. */
    SAMPLE_BITS = 20,
    SAMPLES_MAX = (1 << SAMPLE_BITS) - 1
};

struct matcher {
    int base_fd;
    uint64_t base_size;
    uint32_t *index; /* made on first need */
    unsigned index_bits;
    uint64_t stride;

    int64_t origin; /* where the block would start in the base, at the current shift */
    unsigned failed_searches, cells_to_skip, poor_blocks, blocks_to_skip;

    /* The block in hand. */
    const uint8_t *bytes;
    size_t size;
    ARRAY(struct delta_span) spans;
    size_t done;  /* how far the spans reach */
    uint8_t *old; /* the base's bytes for those spans, and then at the current shift */
    size_t old_end, read_size;
};

static uint64_t word_at(const uint8_t *bytes)
{
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

static size_t count_differences(const uint8_t *a, const uint8_t *b, size_t size)
{
    const uint64_t ones = 0x0101010101010101, low_bits = ones * 0x7f;
    uint64_t counts = 0; /* a byte for each place in a word */
    size_t i = 0, count = 0;
    for (; i + 8 <= size; i += 8) {
        uint64_t bits = word_at(a + i) ^ word_at(b + i);
        counts += (((bits & low_bits) + low_bits) | bits) >> 7 & ones;
    }
    for (; counts; counts >>= 8)
        count += counts & 0xff;
    for (; i < size; i++)
        count += a[i] != b[i];
    return count;
}

/* What cannot be read counts as zeros. If the runner's base has other bytes there, it notices by
 * the digest. */
static void read_base(const struct matcher *matcher, int64_t offset, uint8_t *bytes, size_t size)
{
    ssize_t got = pread(matcher->base_fd, bytes, size, offset);
    got = LARGER(got, 0);
    memset(bytes + got, 0, size - (size_t)got);
}

static bool is_in_base(const struct matcher *matcher, int64_t offset, size_t size)
{
    return offset >= 0 && (uint64_t)offset + size <= matcher->base_size;
}

static uint64_t hash_of(const uint8_t *sample)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < SAMPLE_BYTES; i += 8)
        hash = (hash ^ hash >> 29 ^ word_at(sample + i)) * 0x9e3779b97f4a7c15;
    return hash;
}

static uint32_t *slot_of(const struct matcher *matcher, uint64_t hash)
{
    return &matcher->index[hash >> (64 - matcher->index_bits)];
}

static uint32_t check_of(uint64_t hash)
{
    return (uint32_t)(hash >> 8) & ~(uint32_t)SAMPLES_MAX;
}

/* The stride is odd, so that the samples of a table do not all come from one column. */
static void make_index(struct matcher *matcher)
{
    uint64_t stride = LARGER(matcher->base_size / SAMPLES_MAX + 1, SAMPLE_STRIDE_LEAST) | 1;
    size_t count = (matcher->base_size - SAMPLE_BYTES) / stride + 1;
    matcher->stride = stride;
    matcher->index_bits = 65 - (unsigned)__builtin_clzll(count);
    matcher->index = xalloc(sizeof *matcher->index << matcher->index_bits);
    size_t per_read = DELTA_BLOCK_BYTES / 4 / stride + 1;
    auto_free uint8_t *part = xalloc((per_read - 1) * stride + SAMPLE_BYTES);
    for (size_t first = 0; first < count; first += per_read) {
        read_base(matcher, (int64_t)(first * stride), part, (per_read - 1) * stride + SAMPLE_BYTES);
        for (size_t i = 0; i < per_read && first + i < count; i++) {
            uint64_t hash = hash_of(part + i * stride);
            *slot_of(matcher, hash) = check_of(hash) | (uint32_t)(first + i + 1);
        }
    }
}

/* At the current shift. The reads grow while it holds. */
static size_t differences_at(struct matcher *matcher, size_t place, size_t size)
{
    if (!is_in_base(matcher, matcher->origin + (int64_t)place, size))
        return size;
    if (matcher->old_end < place + size) {
        size_t from = LARGER(matcher->old_end, matcher->done);
        matcher->old_end = SMALLER(place + size + matcher->read_size, matcher->size);
        matcher->read_size = SMALLER(matcher->read_size * 2, DELTA_BLOCK_BYTES / 8);
        read_base(matcher, matcher->origin + (int64_t)from, matcher->old + from,
                  matcher->old_end - from);
    }
    return count_differences(matcher->bytes + place, matcher->old + place, size);
}

static struct delta_span *last_span(const struct matcher *matcher)
{
    return matcher->spans.count ? &matcher->spans.items[matcher->spans.count - 1] : NULL;
}

/* Covers the next bytes, from the base at the current shift or as new. */
static void add_span(struct matcher *matcher, size_t size, bool is_new)
{
    uint64_t source = is_new ? DELTA_NEW_BYTES : (uint64_t)matcher->origin + matcher->done;
    struct delta_span *last = last_span(matcher);
    if (last &&
        source == (last->source == DELTA_NEW_BYTES ? DELTA_NEW_BYTES : last->source + last->size))
        last->size += (uint32_t)size;
    else if (size)
        array_push(&matcher->spans, (struct delta_span){ (uint32_t)size, source });
    matcher->done += size;
}

/* How many bytes at the end of the last span match better at `origin`. */
static size_t count_better_before(const struct matcher *matcher, int64_t origin)
{
    const struct delta_span *last = last_span(matcher);
    size_t most = last ? SMALLER(last->size, (uint64_t)origin + matcher->done) : 0;
    size_t best = 0;
    long gain = 0, best_gain = 0;
    for (size_t count = 0; count < most && count - best < BACK_STEP_BYTES / 2;) {
        uint8_t other[BACK_STEP_BYTES];
        size_t size = SMALLER(most - count, sizeof other), from = matcher->done - count - size;
        read_base(matcher, origin + (int64_t)from, other, size);
        for (size_t i = size; i--;) {
            uint8_t byte = matcher->bytes[from + i];
            gain += last->source == DELTA_NEW_BYTES
                        ? 2 * (byte == other[i]) - 1
                        : (byte == other[i]) - (byte == matcher->old[from + i]);
            count++;
            if (gain > best_gain) {
                best_gain = gain;
                best = count;
            }
        }
    }
    return best;
}

/* Goes on at `origin`, for `size` bytes and as far back as that is better. */
static void switch_to(struct matcher *matcher, int64_t origin, size_t size)
{
    size_t back = count_better_before(matcher, origin);
    if (back && !(last_span(matcher)->size -= (uint32_t)back))
        matcher->spans.count--;
    matcher->done -= back;
    matcher->origin = origin;
    matcher->old_end = matcher->done + back + size;
    matcher->read_size = READ_LEAST_BYTES;
    read_base(matcher, origin + (int64_t)matcher->done, matcher->old + matcher->done, back + size);
    add_span(matcher, back + size, false);
}

static bool is_better(struct matcher *matcher, int64_t origin, size_t place, size_t size)
{
    uint8_t other[CELL_BYTES];
    if (!is_in_base(matcher, origin + (int64_t)place, size))
        return false;
    read_base(matcher, origin + (int64_t)place, other, size);
    size_t differences = count_differences(matcher->bytes + place, other, size);
    return differences <= size * 3 / 8 &&
           differences + SWITCH_GAIN_LEAST <= differences_at(matcher, place, size);
}

/* Gives true if it has found a better shift within the next cell, and gone on with it. */
static bool search(struct matcher *matcher, bool is_cell_new)
{
    if (!matcher->index)
        make_index(matcher);
    size_t end = matcher->done + CELL_BYTES, tries = 0;
    for (size_t place = matcher->done;
         place < end && place + SAMPLE_BYTES <= matcher->size && tries < CANDIDATES_PER_CELL_MAX;
         place++) {
        uint64_t hash = hash_of(matcher->bytes + place);
        uint32_t number = *slot_of(matcher, hash) ^ check_of(hash);
        int64_t origin = (int64_t)((number - 1) * matcher->stride) - (int64_t)place;
        if (!number || number > SAMPLES_MAX || origin == matcher->origin)
            continue;
        tries++;
        size_t size = SMALLER(CELL_BYTES, matcher->size - place);
        if (is_better(matcher, origin, place, size)) {
            add_span(matcher, place - matcher->done, is_cell_new);
            switch_to(matcher, origin, size);
            return true;
        }
    }
    return false;
}

/* In a table whose every row holds a moved address, no sample survives. But the table itself has
 * seldom moved by more than a few rows. */
static bool search_nearby(struct matcher *matcher, size_t differences)
{
    uint8_t near[NEAR_BYTES + CELL_BYTES + NEAR_BYTES];
    int64_t first = matcher->origin + (int64_t)matcher->done - NEAR_BYTES;
    if (differences < CELL_BYTES / 2 || matcher->size - matcher->done < CELL_BYTES ||
        !is_in_base(matcher, first, sizeof near))
        return false;
    read_base(matcher, first, near, sizeof near);
    size_t best = 0, least = CELL_BYTES;
    for (size_t i = 0; i + CELL_BYTES <= sizeof near; i++) {
        const uint8_t *cell = matcher->bytes + matcher->done;
        if (count_differences(cell, near + i, GLANCE_BYTES) > GLANCE_BYTES / 2)
            continue;
        size_t count = count_differences(cell, near + i, CELL_BYTES);
        best = count < least ? i : best;
        least = SMALLER(least, count);
    }
    if (least > CELL_BYTES / 4)
        return false;
    switch_to(matcher, matcher->origin - NEAR_BYTES + (int64_t)best, CELL_BYTES);
    return true;
}

static void add_cell(struct matcher *matcher)
{
    size_t size = SMALLER(CELL_BYTES, matcher->size - matcher->done);
    size_t differences = differences_at(matcher, matcher->done, size);
    bool is_new = differences * 8 > size * 5;
    if (differences <= FEW_DIFFERENCES) {
        matcher->failed_searches -= matcher->failed_searches > 0;
    } else if (matcher->cells_to_skip) {
        matcher->cells_to_skip--;
    } else if (search(matcher, is_new) || search_nearby(matcher, differences)) {
        matcher->failed_searches = 0;
        return;
    } else {
        matcher->failed_searches = SMALLER(matcher->failed_searches + 1, SKIPPED_CELLS_MAX * 8);
        matcher->cells_to_skip = matcher->failed_searches / 8;
    }
    add_span(matcher, size, is_new);
}

/* Where little matches, a block takes longer to make than a fast link takes to carry it whole. So
 * while such blocks keep the link waiting, ever fewer are tried. */
void matcher_add_block(struct matcher *matcher, const uint8_t *bytes, size_t size,
                       bool is_link_waiting, struct buffer *out)
{
    matcher->bytes = bytes;
    matcher->size = size;
    matcher->spans.count = matcher->done = matcher->old_end = 0;
    matcher->blocks_to_skip -= matcher->blocks_to_skip > 0;
    bool is_tried =
        matcher->base_size >= SAMPLE_BYTES && !(matcher->blocks_to_skip && is_link_waiting);
    while (is_tried && matcher->done < size)
        add_cell(matcher);
    add_span(matcher, size - matcher->done, true);
    matcher->origin += (int64_t)size;

    size_t before = out->size, old_size = 0;
    delta_write_block(matcher->spans.items, matcher->spans.count, bytes, matcher->old, out);
    array_each(span, &matcher->spans)
        old_size += span->source == DELTA_NEW_BYTES ? 0 : span->size;
    if (!is_tried)
        return;
    unsigned count = matcher->poor_blocks =
        out->size - before > size / 4 ? SMALLER(matcher->poor_blocks + 1, 2 * SKIPPED_BLOCKS_MAX)
                                      : 0;
    /* Bytes that are all new take less time, and may be an insertion that soon ends. */
    matcher->blocks_to_skip =
        SMALLER(old_size > size / 8 ? count * count : count / 2, SKIPPED_BLOCKS_MAX);
}

struct matcher *matcher_new(int base_fd)
{
    struct stat info;
    struct matcher *matcher = xalloc(sizeof *matcher);
    *matcher =
        (struct matcher){ .base_fd = base_fd,
                          .base_size = fstat(base_fd, &info) < 0 ? 0 : (uint64_t)info.st_size,
                          .old = xalloc(DELTA_BLOCK_BYTES),
                          .read_size = READ_LEAST_BYTES };
    return matcher;
}

void matcher_free(struct matcher *matcher)
{
    if (!matcher)
        return;
    fd_close(&matcher->base_fd);
    free(matcher->index);
    free(matcher->spans.items);
    free(matcher->old);
    free(matcher);
}
