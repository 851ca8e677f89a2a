/* What a test's output says about its verdict, gathered as the output streams by. */
#pragma once

#include "controller/attempt/lines.h"
#include "controller/model/test.h"
#include "controller/sources/gtest.h"

struct findings {
    /* Of ctest's expressions, one of each kind that matched. */
    const struct pattern *pass, *fail, *skip, *timeout_after;
    char piglit[16]; /* the result that piglit printed, or "" */
    bool piglit_subtest_failed;

    bool begun, empty, over; /* GoogleTest's whole run */
    bool suite_failed;       /* the set-up or tear-down around the case that was asked for */
    bool loose_failure;      /* a failure's message that belongs to no case */

    /* The case that was asked for. */
    bool case_begun, in_case;
    enum gtest_mark case_end, case_in_xml;
    bool xml_is_at_case;
    bool skip_announced;
    char skip_message[200];
    bool awaits_message;

    /* A binary may run any other cases too, since its main() has the last word on the filter. */
    char other_case[256]; /* the one that has begun and not ended, or "" */
    bool others_ran, other_failed, other_suite_failed;
    unsigned turns; /* how many cases of either sort have begun, without GoogleTest's repeats */
};

/* Takes one line of GoogleTest's. With a `name` of NULL, every case is another. */
void findings_add_gtest_line(struct findings *findings, const char *name, const char *text);
/* Takes one line of stdout. */
void findings_add_line(struct findings *findings, const struct test *test, const char *text);
/* Whether GoogleTest's printer said so little that only its XML report can tell what happened. */
bool findings_lack_case(const struct findings *findings);

/* Reads one test's whole stdout. */
struct scanner {
    const struct test *test;
    struct findings findings;
    struct lines lines;
    ARRAY(struct wanted) wanted; /* ctest's expressions */
    bool in_line;
};

bool test_has_patterns(const struct test *test);

void scanner_init(struct scanner *scanner, const struct test *test);
void scanner_feed(struct scanner *scanner, const char *data, size_t size);
/* Completes the findings, and frees the rest. A second call does nothing. */
void scanner_finish(struct scanner *scanner);
