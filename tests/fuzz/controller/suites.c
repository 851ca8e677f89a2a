/* What describes a suite, and what its tests print. */
#include "../fuzz.h"

#include "base/words.h"
#include "controller/attempt/findings.h"
#include "controller/model/expression.h"
#include "controller/sources/ctest/ctest.h"
#include "controller/sources/frameworks/table.h"
#include "controller/sources/pattern.h"
#include "controller/sources/sources.h"
#include "controller/suite/expect/expectations.h"

/* Splitting what was quoted gives the same word. */
static void check_quoting(const char *word)
{
    auto_buffer struct buffer quoted = { 0 };
    auto_strings struct strings words = { 0 };
    struct error err;
    size_t size;
    words_quote(&quoted, word);
    require(words_split(quoted.data, &words, &size, &err) == 0);
    require(words.count == 1 && string_is(words.items[0], word));
}

static void read_source(struct input input, const char *name)
{
    struct catalog catalog = { .cwd = scratch };
    struct error err;
    if (source_read(&catalog, input_save(input, name), &err) == 0)
        array_each(test, &catalog.tests)
            require((*test)->name && (*test)->argv[0] && (*test)->cwd[0] == '/');
    catalog_clear(&catalog);
}

FUZZ_TARGET(list)
{
    read_source(input, "tests.txt");
    check_quoting(input.text);
}

FUZZ_TARGET(manifest)
{
    read_source(input, "tests.jsonl");
}

/* One line of ctest's JSON listing, and then what `ctest -N -V` printed. */
FUZZ_TARGET(ctest)
{
    auto_free char *json = input_take_line(&input);
    json_auto_t *listing = json_loads(json, 0, NULL);
    struct catalog catalog = { .cwd = scratch };
    struct error err;
    if (listing)
        (void)ctest_read_listing(&catalog, listing, input.text, scratch, &err);
    catalog_clear(&catalog);
}

FUZZ_TARGET(expectations)
{
    struct expectations expectations = { 0 };
    struct error err;
    if (expectations_read(&expectations, input_save(input, "expect.txt"), &err) == 0) {
        auto_rules struct rules rules = { 0 };
        expectations_find(&expectations, &(struct test){ .name = "usm/memcpy2d" }, &rules);
        array_each(rule, &expectations.all)
            require(!(*rule)->condition ||
                    expression_evaluate((*rule)->condition, NULL, &err) >= 0);
    }
    expectations_clear(&expectations);
}

/* Whether an expression is well formed does not depend on the device. */
FUZZ_TARGET(expression)
{
    auto_free char *expression = input_take_line(&input);
    struct facts facts = { (const char *[]){ "gpu", "gpu-intel-gen12", NULL }, input.text };
    struct error err;
    require((expression_evaluate(expression, NULL, &err) < 0) ==
            (expression_evaluate(expression, &facts, &err) < 0));
}

static void scan(const struct test *test, struct input input)
{
    struct scanner scanner;
    scanner_init(&scanner, test);
    scanner_feed(&scanner, input.text, input.size / 2);
    scanner_feed(&scanner, input.text + input.size / 2, input.size - input.size / 2);
    scanner_finish(&scanner);
}

static void read_as(const struct framework *framework, struct input input, const char *control)
{
    struct test test = { .kind = TEST_CASE,
                         .framework = framework,
                         .case_key = "Suite.Case",
                         .traits = &test_plain_traits };
    scan(&test, input);
    auto_arena struct arena kept = { 0 };
    struct case_list list = { &test, input.text, .kept = &kept };
    if (framework->read_listing(&list) == LISTING_NEEDS_CONTROL) {
        list.control = control;
        framework->read_listing(&list);
    }
    array_each(listed, &list.cases) {
        auto_strings struct strings words = { 0 };
        test.case_name = listed->name;
        test.case_key = listed->key ? listed->key : listed->name;
        framework->name_cases(&(struct case_order){ (const struct test *[]){ &test }, 1 }, &words);
    }
    free(list.cases.items);
    arena_clear(&list.strings);
}

/* One line with a CMake regular expression, and then a test's output. */
FUZZ_TARGET(output)
{
    auto_free char *regex = input_take_line(&input);
    list_each(framework, frameworks)
        read_as(*framework, input, regex);

    for (enum meson_protocol protocol = MESON_TAP; protocol <= MESON_RUST; protocol++) {
        struct meson_rules meson = { .protocol = protocol };
        scan(&(struct test){ .traits = &(struct test_traits){ .meson = &meson } }, input);
    }

    struct error err;
    struct pattern *pattern = pattern_new(regex, &err);
    struct ctest_rules rules = { .pass = (const struct pattern *[]){ pattern, NULL },
                                 .gtest_case = "Suite.Case" };
    scan(&(struct test){ .traits = &(struct test_traits){ .ctest = &rules } }, input);
    if (pattern)
        pattern_free(pattern);
}
