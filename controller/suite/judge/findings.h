/* What a test's output says about its verdict, gathered as the output streams by. */
#pragma once

#include "controller/sources/gtest.h"
#include "controller/sources/test.h"
#include "controller/suite/judge/lines.h"

struct findings {
    const struct pattern *pass, *fail, *skip; /* of ctest's, one of each kind that matched */
    char piglit[16];                          /* the result that piglit printed, or "" */
    bool piglit_subtest_failed;

    bool begun, empty, over; /* GoogleTest's whole run */
    bool suite_failed, case_begun;
    enum gtest_mark case_end, case_in_xml;
    bool skip_announced;
    char skip_message[200];
    bool awaits_message;
};

/* Takes one line of stdout. */
void findings_add_line(struct findings *findings, const struct test *test, const char *text);
/* Whether GoogleTest's printer said so little that only its XML report can tell what happened. */
bool findings_lack_case(const struct findings *findings);

enum {
    SCANNER_WINDOW_BYTES = 8 * 1024 * 1024,
    SCANNER_OVERLAP_BYTES = 1024 * 1024
};

/* Reads one test's whole stdout. ctest's expressions see a window that slides over it. */
struct scanner {
    const struct test *test;
    struct findings findings;
    struct lines lines;
    struct buffer window;
    bool window_moved;
};

bool test_has_patterns(const struct test *test);

void scanner_init(struct scanner *scanner, const struct test *test);
void scanner_feed(struct scanner *scanner, const char *data, size_t size);
/* Completes the findings, and frees the rest. */
void scanner_finish(struct scanner *scanner);
