/* What a test's output says about its verdict, gathered as the output streams by. */
#pragma once

#include "controller/sources/frameworks/reader.h"
#include "controller/sources/meson/rules.h"

struct findings {
    /* Of ctest's expressions, one of each kind that matched. */
    const struct pattern *pass, *fail, *skip, *timeout_after;
    char piglit[16]; /* the result that piglit printed, or "" */
    bool piglit_subtest_failed;
    struct meson_output meson;

    bool begun, empty, over, stopped; /* the framework's whole run */
    bool in_doubt;                    /* see MARK_DOUBT */
    bool suite_failed;  /* the set-up or tear-down around the case that was asked for */
    bool loose_failure; /* a failure's message that belongs to no case */

    /* The case that was asked for. */
    bool case_begun, in_case, case_ended, case_reported;
    enum status case_status, reported_status;
    bool is_lenient_xpass;
    struct pid_range pids;
    char reason[1024], skip_message[200];

    /* A binary may run any other cases too, since its main() has the last word on the filter. */
    char other_case[256]; /* the one that has begun and not ended, or "" */
    bool others_ran, other_failed, other_suite_failed;
    unsigned turns; /* how many cases of either sort have begun, without the framework's repeats */
};

/* `key` is the case that was asked for. With NULL, every case is another. */
void findings_add_mark(struct findings *findings, const char *key, const struct mark *mark);
/* Whether the marks said so little that only the framework's report can tell what happened. */
bool findings_lack_case(const struct findings *findings);

/* Reads one test's whole stdout. */
struct scanner {
    const struct test *test;
    struct findings findings;
    struct case_reader reader; /* if it has a framework */
    /* If the owner sets this, it gets the output that is left without the marks. */
    void (*on_output)(void *context, const char *data, size_t size);
    void *context;
    struct lines lines;
    ARRAY(struct wanted) wanted; /* ctest's expressions */
    bool in_line;
};

bool test_has_patterns(const struct test *test);

void scanner_init(struct scanner *scanner, const struct test *test);
void scanner_feed(struct scanner *scanner, const char *data, size_t size);
/* Completes the findings, and frees the rest. A second call does nothing. */
void scanner_finish(struct scanner *scanner);
