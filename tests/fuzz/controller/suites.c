/* What describes a suite, and what its tests print. */
#include "../fuzz.h"

#include "base/files.h"
#include "base/words.h"
#include "controller/attempt/findings.h"
#include "controller/model/expression.h"
#include "controller/sources/ctest/ctest.h"
#include "controller/sources/pattern.h"
#include "controller/sources/sources.h"
#include "controller/suite/expect/expectations.h"

#include <fcntl.h>
#include <unistd.h>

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

/* The input is what Meson prints of a build folder, what lit prints of itself, ctest's resource
 * file and its settings. */
FUZZ_TARGET(build_tools)
{
    static const char tool[] = "#!/bin/sh\nexec /bin/cat answer\n",
                      tests[] = "set(CTEST_RESOURCE_SPEC_FILE \"answer\")\n";
    if (access("meson", F_OK) < 0) {
        input_save((struct input){ tool, strlen(tool) }, "meson");
        input_save((struct input){ tests, strlen(tests) }, "CTestTestfile.cmake");
        require(folder_make(AT_FDCWD, "build/meson-private", 0700) == 0 &&
                symlink("meson", "lit") == 0 && symlink("answer", "DartConfiguration.tcl") == 0 &&
                setenv("PATH", scratch, 1) == 0);
    }
    input_save(input, "answer");
    struct catalog catalog = { .cwd = scratch };
    struct error err;
    (void)source_read(&catalog, "build", &err);
    (void)source_read(&catalog, "lit:suite", &err);
    (void)ctest_read_settings(&catalog, scratch);
    require(ctest_read_gpu_slots(&catalog, scratch) > 0);
    array_each(test, &catalog.tests)
        require((*test)->name && (*test)->cwd[0] == '/' &&
                ((*test)->traits->disabled || (*test)->argv[0]));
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

/* One line with a CMake regular expression, and then a test's output. */
FUZZ_TARGET(output)
{
    auto_free char *regex = input_take_line(&input);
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
