/* What frameworks print. */
#include "../fuzz.h"

#include "controller/attempt/findings.h"
#include "controller/sources/frameworks/plugin.h"
#include "controller/sources/frameworks/table.h"

/* The marks of lit and pytest start with a record separator and a random token. */
static void add_tokens(struct input input, struct buffer *out)
{
    auto_strings struct strings words = { 0 };
    plugin_listing_words(&words);
    const char *token = string_after(words.items[0], "--rrun-token=");
    for (size_t i = 0; i < input.size; i++) {
        buffer_add(out, input.text + i, 1);
        if (input.text[i] == '\036')
            buffer_add_text(out, token);
    }
}

static void read_listing(const struct test *source, const char *text, const char *control)
{
    auto_arena struct arena kept = { 0 };
    struct case_list list = { source, text, .kept = &kept };
    if (source->framework->read_listing(&list) == LISTING_NEEDS_CONTROL) {
        list.control = control;
        source->framework->read_listing(&list);
    }
    array_each(listed, &list.cases) {
        auto_strings struct strings words = { 0 };
        struct test test = *source;
        test.case_name = listed->name;
        test.case_key = listed->key ? listed->key : listed->name;
        test.case_group = listed->group;
        test.runs_alone = listed->runs_alone;
        source->framework->name_cases(&(struct case_order){ (const struct test *[]){ &test }, 1 },
                                      &words);
    }
    free(list.cases.items);
    strings_clear(&list.notices);
    arena_clear(&list.strings);
}

static void read_alone(const struct test *test, const struct buffer *text)
{
    struct scanner scanner;
    scanner_init(&scanner, test);
    scanner_feed(&scanner, buffer_text(text), text->size);
    scanner_finish(&scanner);
}

static void on_output(void *context, const char *data, size_t size, bool is_heading)
{
    (void)is_heading;
    buffer_add(context, data, size);
}

static void on_mark(void *context, const struct mark *mark)
{
    require(mark->key || (mark->kind != MARK_CASE_BEGAN && mark->kind != MARK_CASE_ENDED));
    buffer_format(context, "%s %s %s", mark->key ? mark->key : "", mark->reason ? mark->reason : "",
                  status_name(mark->status));
}

static void read_batch(const struct test *first, const struct buffer *text)
{
    struct test second = *first;
    second.case_name = second.case_key = "Suite.Other";
    auto_buffer struct buffer log = { 0 };
    struct case_reader reader = {
        first->framework, (const struct test *[]){ first, &second }, 2, on_output, on_mark, &log
    };
    for (size_t at = 0, piece = 1; at < text->size; at += piece, piece += 3)
        reader_feed(&reader, text->data + at, SMALLER(piece, text->size - at));
    reader_finish(&reader);
}

/* The input is each framework's listing, the output of one case, and that of a batch of two. Its
 * first line is also what a listing's control printed. */
FUZZ_TARGET(cases)
{
    auto_buffer struct buffer text = { 0 };
    add_tokens(input, &text);
    auto_free char *control = input_take_line(&input);
    list_each(framework, frameworks) {
        struct test test = { .kind = TEST_CASE,
                             .framework = *framework,
                             .case_name = "Suite.Case",
                             .case_key = "Suite.Case",
                             .traits = &test_plain_traits };
        read_listing(&test, buffer_text(&text), control);
        read_alone(&test, &text);
        read_batch(&test, &text);
    }
}
