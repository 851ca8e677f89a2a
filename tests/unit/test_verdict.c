/* What a process's output and its end add up to. */
#include "controller/attempt/verdict.h"
#include "controller/sources/catalog.h"
#include "controller/sources/pattern.h"

#include <setjmp.h>
#include <stdlib.h>
#include <sys/wait.h>

#include <cmocka.h>

#define BEGIN "[==========] Running 1 test from 1 test suite.\n"
#define RUN "[ RUN      ] S.C\n"
#define OK "[       OK ] S.C (0 ms)\n"
#define END "[==========] 1 test from 1 test suite ran. (0 ms total)\n"
#define OTHER "[ RUN      ] T.Other\n"
#define OTHER_FAILS OTHER "a.cc:1: Failure\n[  FAILED  ] T.Other (0 ms)\n"
#define XML(suite, name) "    <testcase name=\"" name "\" status=\"run\" classname=\"" suite "\">\n"
#define XML_FAILURE "      <failure message=\"no\"/>\n"

static const struct test gtest_case = { .kind = TEST_GTEST_CASE,
                                        .gtest_case = "S.C",
                                        .traits = &test_plain_traits };

static enum status judge_in_pieces(const struct test *test, const char *output, size_t size,
                                   size_t piece, int code)
{
    struct scanner scanner;
    scanner_init(&scanner, test);
    for (size_t at = 0; at < size; at += piece)
        scanner_feed(&scanner, output + at, SMALLER(piece, size - at));
    scanner_finish(&scanner);
    Rrun__Exit exit = RRUN__EXIT__INIT;
    exit.outcome = RRUN__EXIT__OUTCOME__ENDED;
    exit.wait_status = (uint32_t)W_EXITCODE(code, 0);
    return verdict_of_exit(test, &exit, &scanner.findings).status;
}

static void a_case_passes_only_if_it_says_so_and_the_process_agrees(void **state)
{
    (void)state;
    static const struct {
        const char *output;
        int code;
        enum status status;
    } examples[] = {
        { BEGIN RUN OK END, 0, STATUS_PASS },
        { BEGIN RUN "no newline" OK END, 0, STATUS_PASS },
        { RUN "[       OK ] S.C\r\n", 0, STATUS_PASS },
        { BEGIN RUN OK END, 23, STATUS_FAIL },
        { BEGIN RUN "      <failure message=\"of its own\"/>\n" OK END, 0, STATUS_PASS },
        { BEGIN END "    <testcase name=\"C\" status=\"run\" timestamp=\"1970-01-01T00:00:00\" "
                    "classname=\"S\" />\n",
          0, STATUS_SKIP },
        { BEGIN RUN OK, 0, STATUS_FAIL },
        { BEGIN RUN, 0, STATUS_FAIL },
        { "", 0, STATUS_FAIL },
        { "", 77, STATUS_SKIP },
        { BEGIN RUN "[       OK ] S.Cousin (0 ms)\n" END, 0, STATUS_FAIL },
        { BEGIN RUN END OK, 0, STATUS_FAIL },
        { BEGIN RUN "[  FAILED  ] S.C, where GetParam() = (1 ms) (0 ms)\n" END, 0, STATUS_FAIL },
        { BEGIN RUN "[  SKIPPED ] S.C (0 ms)\n" END, 0, STATUS_SKIP },
        { BEGIN RUN OK END "[  FAILED  ] S: SetUpTestSuite or TearDownTestSuite\n", 0,
          STATUS_FAIL },
        { "[==========] Running 0 tests from 0 test suites.\n" END, 0, STATUS_NOT_RUN },
        { BEGIN OTHER_FAILS RUN OK END, 1, STATUS_PASS },
        { BEGIN RUN OK OTHER_FAILS END, 255, STATUS_PASS },
        { BEGIN RUN OK OTHER, 3, STATUS_PASS },
        { BEGIN OTHER, 0, STATUS_NOT_RUN },
        { BEGIN OTHER_FAILS END, 1, STATUS_NOT_RUN },
        { BEGIN OTHER OK "[       OK ] T.Other\n" END, 0, STATUS_NOT_RUN },
        { BEGIN OTHER_FAILS RUN, 1, STATUS_FAIL },
        { BEGIN OTHER_FAILS RUN OK "leak.cc:1: Failure\n" END, 1, STATUS_FAIL },
        { BEGIN RUN OTHER_FAILS OK END, 1, STATUS_FAIL },
        { BEGIN RUN OK END BEGIN RUN, 0, STATUS_FAIL },
        { BEGIN RUN OK "a.cc:1: Failure\n" END
                       "[  FAILED  ] T: SetUpTestSuite or TearDownTestSuite\n",
          1, STATUS_PASS },
        { XML("S", "C") XML("S", "D") XML_FAILURE, 1, STATUS_PASS },
        { XML("S", "C") XML_FAILURE XML("S", "D"), 0, STATUS_FAIL },
        { XML("T", "C"), 0, STATUS_NOT_RUN },
        { XML("S", "C") XML("", "") XML_FAILURE, 1, STATUS_FAIL },
    };
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        size_t size = strlen(examples[i].output);
        for (size_t piece = 1; piece <= size + 1; piece++)
            if (judge_in_pieces(&gtest_case, examples[i].output, size, piece, examples[i].code) !=
                examples[i].status)
                fail_msg("example %zu, in pieces of %zu", i, piece);
    }
}

static void a_mark_is_found_at_the_end_of_a_line_of_any_length(void **state)
{
    (void)state;
    for (size_t length = LINES_MAX_BYTES - 40; length < LINES_MAX_BYTES + 10; length++) {
        auto_buffer struct buffer output = { 0 };
        buffer_add_text(&output, BEGIN RUN);
        memset(buffer_reserve(&output, length), 0, length);
        buffer_commit(&output, length);
        buffer_add_text(&output, OK END);
        assert_int_equal(judge_in_pieces(&gtest_case, output.data, output.size, 5000, 0),
                         STATUS_PASS);
    }
}

static void a_listing_without_xml_loses_no_case(void **state)
{
    (void)state;
#define BEFORE "Running main() from gtest_main.cc\nFound these.\n  gpu0\n"
#define AFTER "  freed\n"
    static const char text[] = BEFORE "Plain.\r\n"
                                      "driver: loading\n"
                                      "  One\n"
                                      "Typed/unsigned int.  # TypeParam = unsigned int\n"
                                      "  Two\n"
                                      "Few/Valued.\n"
                                      "  Three/0  # GetParam() = \"[ RUN      ] a.b\"\n" AFTER;
    auto_strings struct strings cases = { 0 };
    assert_int_equal(gtest_parse_listing(text, NULL, &cases), GTEST_NEEDS_CONTROL);
    assert_int_equal(gtest_parse_listing(text, text, &cases), GTEST_NOT_LISTED);
    assert_int_equal(gtest_parse_listing("At 1.\n  a\n", "At 2.\n  a\n", &cases), GTEST_NOT_LISTED);
    assert_int_equal(gtest_parse_listing(RUN "Found.\n  a\n" OK, "", &cases), GTEST_NOT_LISTED);
    assert_int_equal(gtest_parse_listing(text, BEFORE AFTER, &cases), GTEST_LISTED);
    auto_free char *joined = strings_join(&cases, ",");
    assert_string_equal(joined, "Plain.One,Typed/unsigned int.Two,Few/Valued.Three/0");
}

static bool matches(const char *expression, const char *output)
{
    struct error err;
    struct pattern *pattern = pattern_new(expression, &err);
    assert_non_null(pattern);
    struct pattern_search *search = pattern_search_new(pattern);
    pattern_search_feed(search, output, strlen(output));
    bool found = pattern_search_found(search);
    pattern_search_free(search);
    pattern_free(pattern);
    return found;
}

static void expressions_are_read_as_cmake_reads_them(void **state)
{
    (void)state;
    assert_true(matches("a.b", "a\nb"));
    assert_false(matches("^b", "a\nb"));
    assert_true(matches("x{2}", "x{2}"));
    assert_false(matches("x{2}", "xx"));
    assert_true(matches("\\w\\1\\<", "w1<"));
    assert_true(matches("\\[  SKIPPED \\]", "[  SKIPPED ]"));
    assert_true(matches("^[]\\]+$", "]\\"));
    assert_false(matches("[[:alpha:]]", "b"));
    assert_true(matches("(ab|c)+d?$", "xabc"));
    assert_true(matches("^[0-9-_]+[^.^]$", "1A_\xe9"));
    assert_true(matches("^[\xc3\xa9.-]+$", "\xc3\xa9-."));
    struct error err;
    assert_null(pattern_new("[z-a]]", &err));
    assert_null(pattern_new("[a", &err));
    assert_null(pattern_new("a++", &err));
    assert_null(pattern_new("a)", &err));
    assert_null(pattern_new("(a*)*", &err));
    assert_true(matches("(((((((((((a+)+)+)+)+)+)+)+)+)+)+)", "a"));
    assert_false(matches(".*^b|a$.", "a\nb"));
    assert_true(matches("c\\++[*]+", "c++*"));
}

static void a_piglit_result_counts_only_at_the_start_of_a_line(void **state)
{
    (void)state;
#define SKIP "PIGLIT: {\"result\": \"skip\"}"
    static const struct test command = { .traits = &test_plain_traits };
    static const struct {
        const char *output;
        enum status status;
    } examples[] = {
        { SKIP, STATUS_SKIP },
        { "\n\nPIG\nPIGLET:\nmuch other output\n" SKIP "\r\nand more\n", STATUS_SKIP },
        { "PIGLIT:\nP\n" SKIP "\n", STATUS_SKIP },
        { "x" SKIP "\nPIG" SKIP "\n " SKIP, STATUS_PASS },
        { SKIP "\nother\nPIGLIT: {\"result\": \"fail\"}\n", STATUS_FAIL },
    };
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        size_t size = strlen(examples[i].output);
        for (size_t piece = 1; piece <= size; piece++)
            assert_int_equal(judge_in_pieces(&command, examples[i].output, size, piece, 0),
                             examples[i].status);
    }
    for (int before = 0; before < 1100; before++) {
        auto_free char *output = xformat("%*s\n" SKIP "\n%600s", before, "", "");
        for (size_t piece = 257; piece < 2000; piece *= 2)
            assert_int_equal(judge_in_pieces(&command, output, strlen(output), piece, 0),
                             STATUS_SKIP);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_case_passes_only_if_it_says_so_and_the_process_agrees),
        cmocka_unit_test(a_mark_is_found_at_the_end_of_a_line_of_any_length),
        cmocka_unit_test(a_piglit_result_counts_only_at_the_start_of_a_line),
        cmocka_unit_test(a_listing_without_xml_loses_no_case),
        cmocka_unit_test(expressions_are_read_as_cmake_reads_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
