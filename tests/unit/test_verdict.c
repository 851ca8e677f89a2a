/* What a process's output and its end add up to. */
#include "controller/attempt/verdict.h"
#include "controller/sources/frameworks/gtest.h"
#include "controller/sources/frameworks/plugin.h"
#include "controller/sources/pattern.h"

#include <setjmp.h>
#include <stdio.h>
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

extern const struct framework framework_catch2_2, framework_catch2_3, framework_doctest,
    framework_rust;

static const struct test gtest_case = { .kind = TEST_CASE,
                                        .framework = &framework_gtest,
                                        .case_key = "S.C",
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

/* Gives the names between commas, or else the listing's state. */
static const char *listed(const struct framework *framework, const char *text, const char *control)
{
    static char shown[200];
    auto_arena struct arena kept = { 0 };
    struct case_list list = { &gtest_case, text, control, .kept = &kept };
    enum listing_state state = framework->read_listing(&list);
    auto_buffer struct buffer names = { 0 };
    array_each(item, &list.cases)
        buffer_format(&names, "%s%s", names.size ? "," : "", item->name);
    snprintf(shown, sizeof shown, "%s",
             state == LISTING_SHOWN    ? buffer_text(&names)
             : state == LISTING_ABSENT ? "absent"
                                       : "needs control");
    free(list.cases.items);
    arena_clear(&list.strings);
    return shown;
}

static void a_plugin_is_believed_only_with_its_token(void **state)
{
    (void)state;
    static const struct framework plugin = { "a plugin", PLUGIN_FRAMEWORK };
    static const struct test test = {
        .kind = TEST_CASE, .framework = &plugin, .case_key = "k", .traits = &test_plain_traits
    };
#define STARTS "@{\"mark\":\"start\"}\n"
#define BEGINS STARTS "@{\"mark\":\"begin\",\"key\":\"k\"}\n"
#define ENDS(status) "{\"mark\":\"end\",\"key\":\"k\",\"status\":\"" status "\"}\n"
#define FINISHES "@{\"mark\":\"finish\"}\n"
    static const struct {
        const char *output; /* with @ for the token */
        int code;
        enum status status;
    } examples[] = {
        { BEGINS "no newline@" ENDS("pass") FINISHES, 0, STATUS_PASS },
        { BEGINS "@" ENDS("pass") FINISHES, 1, STATUS_FAIL },
        { BEGINS "@" ENDS("pass"), 0, STATUS_FAIL },
        { BEGINS "\036" ENDS("pass") FINISHES, 0, STATUS_FAIL },
        { BEGINS "@" ENDS("xfail") FINISHES, 0, STATUS_XFAIL },
        { BEGINS "@" ENDS("xpass") FINISHES, 1, STATUS_XPASS },
        { BEGINS "@" ENDS("not-run") FINISHES, 1, STATUS_NOT_RUN },
        { BEGINS "@" ENDS("unheard of") FINISHES, 0, STATUS_FAIL },
        { BEGINS "@" ENDS("xfail") "@{\"mark\":\"stop\"}\n", 9, STATUS_XFAIL },
        { STARTS FINISHES, 0, STATUS_NOT_RUN },
    };
    auto_strings struct strings words = { 0 };
    plugin.listing_words(&words);
    const char *token = strchr(words.items[0], '=') + 1;
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        auto_buffer struct buffer output = { 0 };
        for (const char *at = examples[i].output; *at; at++)
            buffer_format(&output, "%c%s", *at == '@' ? '\036' : *at, *at == '@' ? token : "");
        if (judge_in_pieces(&test, output.data, output.size, 7, examples[i].code) !=
            examples[i].status)
            fail_msg("example %zu", i);
    }
    for (int count = 1; count <= 2; count++) {
        auto_free char *text = xformat("{\"name\":\"b\"}\n\036%s{\"name\":\"a\"}\n"
                                       "\036%s{\"listed\":%d}\n",
                                       token, token, count);
        assert_string_equal(listed(&plugin, text, NULL), count == 1 ? "a" : "absent");
    }
}

/* A distribution has only one of the two, so the scenarios cannot try both. */
static void both_versions_of_catch2_show_their_listings(void **state)
{
    (void)state;
#define COUNTED(count)                                                                             \
    "x\t@y:1\nAll available test cases:\n  9 test cases\n" count " test cases\n\n"
#define NAMES "\"#a\"\t@t.cpp:1\nb\nc\t@d\t@t.cpp:2\n"
    assert_string_equal(listed(&framework_catch2_2, COUNTED("2") NAMES "e\t@f:1\n", NULL),
                        "#a,b\nc\t@d");
    assert_string_equal(listed(&framework_catch2_2, COUNTED("3") NAMES, NULL), "absent");
    assert_string_equal(listed(&framework_catch2_2, NAMES, NULL), "absent");
#define NAMED(name) "  <TestCase>\n    <Name>" name "</Name>\n    <ClassName/>\n  </TestCase>\n"
#define MATCHING NAMED("x") "<MatchingTests>\n" NAMED("a &lt;b>") NAMED("c") NAMED("a &lt;b>")
    assert_string_equal(listed(&framework_catch2_3, MATCHING "</MatchingTests>", NULL), "a <b>,c");
    assert_string_equal(listed(&framework_catch2_3, MATCHING, NULL), "absent");
}

static void catch2_2_may_let_its_count_of_cases_wrap_round(void **state)
{
    (void)state;
    auto_buffer struct buffer text = { 0 };
    buffer_add_text(&text, COUNTED("130"));
    for (int i = 0; i < 130; i++)
        buffer_format(&text, "%d\t@t.cpp:1\n", i);
    struct case_list list = { &gtest_case, text.data };
    assert_int_equal(framework_catch2_2.read_listing(&list), LISTING_SHOWN);
    assert_int_equal(list.exit_codes[0], 255);
    assert_int_equal(list.exit_codes[1], 4);
    free(list.cases.items);
    arena_clear(&list.strings);
}

static void an_old_doctest_shows_its_skips_by_a_second_listing(void **state)
{
    (void)state;
#define DOCTEST_LISTS(cases) "<doctest a=\"\">" cases "<OverallResultsTestCases unskipped=\"1\"/>"
    static const char all[] = DOCTEST_LISTS("<TestCase name=\"a\"/><TestCase name=\"b\"/>");
    assert_string_equal(listed(&framework_doctest, all, NULL), "needs control");
    assert_string_equal(listed(&framework_doctest, all, "it has crashed"), "absent");
    struct case_list list = { &gtest_case, all, DOCTEST_LISTS("<TestCase name=\"b\"/>") };
    assert_int_equal(framework_doctest.read_listing(&list), LISTING_SHOWN);
    assert_int_equal(list.cases.count, 2);
    assert_non_null(list.cases.items[0].traits);
    assert_null(list.cases.items[1].traits);
    free(list.cases.items);
    arena_clear(&list.strings);
}

static void marks_are_found_however_the_output_is_cut(void **state)
{
    (void)state;
#define CATCH(body, result, counts)                                                                \
    "<Catch2TestRun name=\"t\">\n  <TestCase name=\"k\" tags=\"\">" body                           \
    "\n    <OverallResult " result "/>\n  </TestCase>\n  <OverallResultsCases " counts             \
    "/>\n</Catch2TestRun>\n"
#define OLD_DOCTEST(decorator, body, result)                                                       \
    "<doctest a=\"\">\n<TestCase name=\"k\" " decorator ">\n" body                                 \
    "<OverallResultsAsserts " result "/>\n</TestCase>\n</doctest>\n"
#define CHECK_FAILS "<Expression success=\"false\"/>\n"
#define RUST(body, counts)                                                                         \
    "\nrunning 1 test\ntest k ... " body "\n\ntest result: ok. " counts " ignored; 0\n"
    static const struct {
        const struct framework *framework;
        const char *output;
        int code;
        enum status status;
    } examples[] = {
        { &framework_catch2_3, CATCH("a < b <Info \"", "success=\"true\"", "successes=\"1\""), 0,
          STATUS_PASS },
        { &framework_catch2_3,
          CATCH("<Skip>why</Skip>", "success=\"true\" skips=\"1\"", "skips=\"1\""), 0,
          STATUS_SKIP },
        { &framework_catch2_3, CATCH("", "success=\"false\"", "failures=\"1\""), 0, STATUS_FAIL },
        { &framework_catch2_3, CATCH("", "success=\"true\"", "successes=\"1\""), 23, STATUS_FAIL },
        { &framework_catch2_3, CATCH("", "success=\"true\"", "failures=\"2\""), 77, STATUS_FAIL },
        { &framework_catch2_3, "<Catch2TestRun>\n</Catch2TestRun>\n", 0, STATUS_NOT_RUN },
        { &framework_doctest, OLD_DOCTEST("", CHECK_FAILS, ""), 0, STATUS_FAIL },
        { &framework_doctest, OLD_DOCTEST("may_fail=\"true\"", CHECK_FAILS, ""), 0, STATUS_XFAIL },
        { &framework_doctest, OLD_DOCTEST("should_fail=\"true\"", "", ""), 1, STATUS_XPASS },
        { &framework_doctest,
          OLD_DOCTEST("", CHECK_FAILS, "failures=\"1\" expected_failures=\"1\""), 0, STATUS_XFAIL },
        { &framework_doctest,
          OLD_DOCTEST("", CHECK_FAILS, "failures=\"1\" expected_failures=\"2\""), 0, STATUS_FAIL },
        { &framework_rust, RUST("FAILED\nok", "1 passed; 0 failed; 0"), 0, STATUS_PASS },
        { &framework_rust, RUST("ok\nFAILED", "0 passed; 1 failed; 0"), 0, STATUS_FAIL },
        { &framework_rust, RUST("ignored, a\nb", "0 passed; 0 failed; 1"), 0, STATUS_SKIP },
        { &framework_rust, "running 1 test\ntest k ... ok\n", 0, STATUS_FAIL },
        { &framework_rust, "running 0 tests\n\ntest result: ok.\n", 0, STATUS_NOT_RUN },
    };
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        struct test test = { .kind = TEST_CASE,
                             .framework = examples[i].framework,
                             .case_key = "k",
                             .traits = &test_plain_traits };
        size_t size = strlen(examples[i].output);
        for (size_t piece = 1; piece <= size; piece++)
            if (judge_in_pieces(&test, examples[i].output, size, piece, examples[i].code) !=
                examples[i].status)
                fail_msg("example %zu, in pieces of %zu", i, piece);
    }
}

static void a_failure_that_only_the_counts_show_is_a_doubt(void **state)
{
    (void)state;
    static const char output[] = "<doctest a=\"\"><TestCase name=\"k\"><OverallResultsAsserts/>"
                                 "</TestCase><OverallResultsTestCases failures=\"1\"/></doctest>\n";
    struct test test = { .kind = TEST_CASE,
                         .framework = &framework_doctest,
                         .case_key = "k",
                         .traits = &test_plain_traits };
    struct scanner scanner;
    scanner_init(&scanner, &test);
    scanner_feed(&scanner, output, strlen(output));
    scanner_finish(&scanner);
    assert_true(scanner.findings.in_doubt);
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
    const struct framework *gtest = &framework_gtest;
    assert_string_equal(listed(gtest, text, NULL), "needs control");
    assert_string_equal(listed(gtest, text, text), "absent");
    assert_string_equal(listed(gtest, "At 1.\n  a\n", "At 2.\n  a\n"), "absent");
    assert_string_equal(listed(gtest, RUN "Found.\n  a\n" OK, ""), "absent");
    assert_string_equal(listed(gtest, text, BEFORE AFTER),
                        "Plain.One,Typed/unsigned int.Two,Few/Valued.Three/0");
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
        cmocka_unit_test(a_plugin_is_believed_only_with_its_token),
        cmocka_unit_test(both_versions_of_catch2_show_their_listings),
        cmocka_unit_test(catch2_2_may_let_its_count_of_cases_wrap_round),
        cmocka_unit_test(an_old_doctest_shows_its_skips_by_a_second_listing),
        cmocka_unit_test(marks_are_found_however_the_output_is_cut),
        cmocka_unit_test(a_failure_that_only_the_counts_show_is_a_doubt),
        cmocka_unit_test(a_listing_without_xml_loses_no_case),
        cmocka_unit_test(expressions_are_read_as_cmake_reads_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
