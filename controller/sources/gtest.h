/* What rrun knows of GoogleTest: how to tell its binaries, and how to read what they print. */
#pragma once

#include "base/buffer.h"
#include "base/strings.h"

#define GTEST_XML_FLAG "--gtest_output=xml:/dev/stdout"

/* Variables that would hide a case, or change the lines that mark it. */
extern const char *const gtest_unset_variables[];

bool gtest_is_binary(const char *path);
/* Makes a binary list no case, so that what it still prints is known to be no listing. */
#define GTEST_NO_CASE_FLAG "--gtest_filter=-*"

/* Adds each Suite.Case in what --gtest_list_tests and GTEST_XML_FLAG printed, if that shows itself
 * to be a listing. GoogleTest's XML does, but main() may send that elsewhere. Any program might
 * print what looks like the plain listing, so that counts only as far as `control`, which the same
 * call printed with GTEST_NO_CASE_FLAG, lacks it. `control` may be NULL at first. */
enum gtest_listing {
    GTEST_LISTED,
    GTEST_NOT_LISTED,
    GTEST_NEEDS_CONTROL
} gtest_parse_listing(const char *text, const char *control, struct strings *cases);
bool gtest_is_disabled(const char *name);
/* Builds the argument that makes a binary run these cases. */
void gtest_add_to_filter(struct buffer *filter, const char *name);
/* The one case that a command's filter names, or NULL. It points into `words`. */
const char *gtest_filtered_case(const char *const *words);

enum gtest_mark {
    GTEST_NO_MARK,
    GTEST_RUN,
    GTEST_OK,
    GTEST_SKIPPED,
    GTEST_FAILED,
    GTEST_BEGIN,           /* of the whole program's run */
    GTEST_BEGIN_EMPTY,     /* the same, but the filter matched no case */
    GTEST_END,             /* of the whole program's run */
    GTEST_SUITE_FAILED,    /* SetUpTestSuite or TearDownTestSuite */
    GTEST_SKIP_MESSAGE,    /* the next line says why something is skipped */
    GTEST_FAILURE_MESSAGE, /* of a case, or of the set-up or tear-down around the cases */
    GTEST_XML_OK,          /* a case in the XML report */
    GTEST_XML_SKIPPED,
    GTEST_XML_FAILED, /* a failure of the case before it */
};

struct gtest_line {
    enum gtest_mark mark;
    /* Of the case or the suite, if the mark has one. It points into the line. */
    const char *name;
    size_t name_size;
};

/* A mark need not start its line, since a case's own output may not end in a newline. */
struct gtest_line gtest_parse_line(const char *line);
/* Whether the mark is about that Suite.Case, or about its suite. */
bool gtest_line_names(const struct gtest_line *line, const char *name);
/* Whether GoogleTest itself prints such a line between cases. */
bool gtest_is_heading(const char *line);
