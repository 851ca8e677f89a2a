/* Rust's own test harness, libtest. Only its plain output is stable:
 *
 *     test NAME ... WHATEVER THE CASE PRINTS
 *     ok
 *
 * A case may print "ok" too. So such a line counts only once the next case's start follows it, and
 * the last case's status comes from the counts at the end, which must fit all the others. */
#include "controller/sources/frameworks/reader.h"

#include <stdlib.h>

#define START_END " ... "

enum {
    HELD_MAX_BYTES = 1024 * 1024,
    FAILURE_CODE = 101
};

/* In the order of the summary. */
static const enum status counted[] = { STATUS_PASS, STATUS_FAIL, STATUS_SKIP };

struct rust_reading {
    ARRAY(const char *) keys; /* sorted, as libtest runs them */
    size_t begun;
    size_t counts[COUNT_OF(counted)], summary[COUNT_OF(counted)];

    /* Of the case that is open: */
    enum {
        AT_START,
        IN_OUTPUT,
        AFTER_STATUS,
        IN_FAILURES,
        AFTER_SUMMARY
    } place;
    struct buffer held; /* libtest's own words, unless the case turns out to go on */
    enum status status;
    char *skip_reason;
    bool should_panic, has_summary;
};

static void listing_words(struct strings *words)
{
    strings_add(words, "--list");
}

/* Gives what follows a number and then `words`, or NULL. Takes NULL. */
static const char *read_count(const char *text, const char *words, size_t *ret)
{
    char *rest = NULL;
    if (text && *text >= '0' && *text <= '9')
        *ret = strtoul(text, &rest, 10);
    return rest ? string_after(rest, words) : NULL;
}

static enum listing_state read_listing(struct case_list *list)
{
    auto_strings struct strings lines = { 0 };
    strings_split(&lines, list->text, "\n");
    list_each(line, lines.items) {
        size_t tests, benchmarks;
        const char *rest = read_count(*line, " test", &tests);
        if (rest &&
            read_count(string_after(rest + (*rest == 's'), ", "), " benchmark", &benchmarks))
            return tests + benchmarks == list->cases.count ? LISTING_SHOWN : LISTING_ABSENT;
        if (string_ends_with(*line, ": test") || string_ends_with(*line, ": benchmark")) {
            *strrchr(*line, ':') = 0;
            array_push(&list->cases, (struct listed_case){ arena_strdup(&list->strings, *line) });
        }
    }
    return LISTING_ABSENT;
}

/* --nocapture, since what libtest captures would be lost in a crash. */
static void name_cases(const struct case_order *order, struct strings *words)
{
    strings_split(words, "--nocapture --test-threads=1 --exact", " ");
    for (size_t i = 0; i < order->count; i++)
        strings_add(words, order->cases[i]->case_key);
}

/* Gives what follows the start of that case, if the text begins with it. */
static const char *after_start(const char *text, const char *key, bool *ret_should_panic)
{
    const char *at = string_after(text, "test ");
    if (!at || !(at = string_after(at, key)))
        return NULL;
    while (string_after(at, "  ")) /* a benchmark's name is padded */
        at++;
    const char *after_mode = string_after(at, " - should panic");
    *ret_should_panic = after_mode != NULL;
    return string_after(after_mode ? after_mode : at, START_END);
}

static void release_held(struct case_reader *reader)
{
    struct rust_reading *reading = reader->state;
    reader_output(reader, reading->held.data, reading->held.size);
    buffer_consume(&reading->held, reading->held.size);
    reading->place = IN_OUTPUT;
}

static void end_case(struct case_reader *reader, enum status status)
{
    struct rust_reading *reading = reader->state;
    const char *reason = status == STATUS_SKIP ? reading->skip_reason
                         : status == STATUS_FAIL && reading->should_panic
                             ? "it did not panic as it should"
                             : NULL;
    reader_mark(reader, (struct mark){ MARK_CASE_ENDED, reading->keys.items[reading->begun - 1],
                                       reason, status });
    for (size_t i = 0; i < COUNT_OF(counted); i++)
        reading->counts[i] += counted[i] == status;
}

static void begin_case(struct case_reader *reader, bool should_panic)
{
    struct rust_reading *reading = reader->state;
    if (reading->begun && reading->place != AFTER_STATUS)
        reader_mark(reader, (struct mark){ MARK_DOUBT });
    if (reading->begun)
        end_case(reader, reading->status);
    buffer_consume(&reading->held, reading->held.size);
    free(reading->skip_reason);
    reading->skip_reason = NULL;
    reading->place = AT_START;
    reading->should_panic = should_panic;
    reading->has_summary = false;
    reader_mark(reader, (struct mark){ MARK_CASE_BEGAN, reading->keys.items[reading->begun++] });
}

static bool read_summary(struct rust_reading *reading, const char *text)
{
    const char *at = strstr(text, "test result: ");
    size_t counts[COUNT_OF(counted)];
    at = at ? strstr(at, ". ") : NULL;
    at = read_count(at ? at + 2 : NULL, " passed; ", &counts[0]);
    if (!read_count(read_count(at, " failed; ", &counts[1]), " ignored; ", &counts[2]))
        return false;
    memcpy(reading->summary, counts, sizeof counts);
    return reading->has_summary = true;
}

/* Gives where in the line a status starts, or NULL. */
static const char *find_status(struct rust_reading *reading, const char *text, bool is_first)
{
    if (is_first && (string_is(text, "ignored") || string_after(text, "ignored, "))) {
        const char *why = string_after(text, "ignored, ");
        reading->status = STATUS_SKIP;
        reading->skip_reason = xstrdup(why ? why : "it has #[ignore]");
        return text;
    }
    const char *word = string_ends_with(text, "ok") ? "ok" : "FAILED";
    reading->status = *word == 'o' ? STATUS_PASS : STATUS_FAIL;
    return string_ends_with(text, word) ? text + strlen(text) - strlen(word) : NULL;
}

static void read_in_case(struct case_reader *reader, struct line line)
{
    struct rust_reading *reading = reader->state;
    bool is_first = reading->place == AT_START, is_last = reading->begun == reading->keys.count;
    bool is_holding = !is_first && reading->place != IN_OUTPUT, unused;
    /* The start that was taken for libtest's may have been the output of the case before. */
    if (reading->keys.count > 1 &&
        after_start(line.text, reading->keys.items[reading->begun - 1], &unused))
        reader_mark(reader, (struct mark){ MARK_DOUBT });
    if (read_summary(reading, line.text)) {
        reading->place = AFTER_SUMMARY;
    } else if (is_last && reading->place == AFTER_STATUS && string_is(line.text, "failures:")) {
        reading->place = IN_FAILURES;
    } else if (!(is_holding && !*line.text) && reading->place != IN_FAILURES) {
        release_held(reader);
        const char *status = find_status(reading, line.text, is_first);
        size_t before = status ? (size_t)(status - line.text) : line.size;
        reader_output(reader, line.data, before);
        line = (struct line){ line.data + before, line.size - before };
        reading->place = status ? AFTER_STATUS : IN_OUTPUT;
    }
    buffer_add(&reading->held, line.data, line.size);
    if (reading->held.size > HELD_MAX_BYTES)
        release_held(reader);
}

static void read_before_cases(struct case_reader *reader, const struct line *line)
{
    size_t count;
    bool begins = read_count(string_after(line->text, "running "), " test", &count) != NULL;
    if (begins)
        reader_mark(reader, (struct mark){ count ? MARK_RUN_BEGAN : MARK_RUN_EMPTY });
    (begins || !*line->text ? reader_heading : reader_output)(reader, line->data, line->size);
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* A thread that an earlier case left behind may have printed in front of it. */
static const char *find_next_start(struct case_reader *reader, const char *text)
{
    struct rust_reading *reading = reader->state;
    for (const char *at = text, *rest;
         reading->begun < reading->keys.count && (at = strstr(at, "test ")); at++) {
        bool should_panic;
        if ((rest = after_start(at, reading->keys.items[reading->begun], &should_panic))) {
            reader_output(reader, text, (size_t)(at - text));
            begin_case(reader, should_panic);
            return rest;
        }
    }
    return text;
}

static void read_line(struct case_reader *reader, const struct line *line)
{
    struct rust_reading *reading = reader->state;
    if (!reading->keys.count) {
        for (size_t i = 0; i < reader->count; i++)
            array_push(&reading->keys, reader->cases[i]->case_key);
        array_sort(&reading->keys, compare_keys);
    }
    const char *rest = find_next_start(reader, line->text);
    size_t taken = (size_t)(rest - line->text);
    if (!reading->begun)
        read_before_cases(reader, line);
    else if (taken < line->size)
        read_in_case(reader, (struct line){ line->data + taken, line->size - taken, rest });
}

/* The last case's status, or STATUS_LOST if the summary does not fit the others'. */
static enum status status_by_summary(const struct rust_reading *reading)
{
    enum status status = STATUS_LOST;
    size_t same = 0;
    for (size_t i = 0; i < COUNT_OF(counted); i++) {
        same += reading->summary[i] == reading->counts[i];
        status = reading->summary[i] == reading->counts[i] + 1 ? counted[i] : status;
    }
    return same == COUNT_OF(counted) - 1 && reading->begun == reading->keys.count ? status
                                                                                  : STATUS_LOST;
}

static void finish_reading(struct case_reader *reader)
{
    struct rust_reading *reading = reader->state;
    enum status status = reading->has_summary ? status_by_summary(reading) : STATUS_LOST;
    if (status != STATUS_LOST) {
        end_case(reader, status);
        reader_heading(reader, reading->held.data, reading->held.size);
        reader_mark(reader, (struct mark){ MARK_RUN_ENDED });
    } else {
        release_held(reader);
        if (reading->has_summary)
            reader_mark(reader, (struct mark){ MARK_DOUBT });
    }
    free(reading->keys.items);
    free(reading->skip_reason);
    buffer_clear(&reading->held);
}

static size_t size_of_open_mark(const char *unfinished)
{
    const char *end = string_after(unfinished, "test ") ? strstr(unfinished, START_END) : NULL;
    return end ? (size_t)(end - unfinished) + strlen(START_END) : 0;
}

const struct framework framework_rust = {
    .name = "Rust",
    .signature = (const char *const[]){ "RUST_TEST_THREADS", "RUST_TEST_NOCAPTURE",
                                        "exclude-should-panic", NULL },
    .libraries = (const char *const[]){ "libtest-????????????????.so", NULL },
    .needs_cases_option = true,
    .environment = (const char *const[]){ "RUST_TEST_SHUFFLE", "RUST_TEST_SHUFFLE_SEED", NULL },
    .listing_words = listing_words,
    .name_cases = name_cases,
    .read_listing = read_listing,
    .read_line = read_line,
    .finish_reading = finish_reading,
    .state_size = sizeof(struct rust_reading),
    .size_of_open_mark = size_of_open_mark,
    .failure_code = FAILURE_CODE,
};
