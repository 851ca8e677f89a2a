/* What Catch2 and doctest share. Only their XML reporters say when a case begins, and those are
 * nearly alike. A case's log gets their messages as plain text. */
#pragma once

#include "base/buffer.h"
#include "controller/sources/frameworks/framework.h"

#define XML_CASES_FRAMEWORK                                                                        \
    .needs_cases_option = true, .read_line = xml_cases_read_line,                                  \
    .finish_reading = xml_cases_finish, .state_size = sizeof(struct xml_reading),                  \
    .size_of_open_mark = xml_cases_size_of_open_mark

/* Private to xml_cases.c. */
struct xml_reading {
    struct buffer unfinished; /* a tag that goes on in the next line */
    struct buffer said;       /* the text of the element that is open */
    const struct xml_element *in_text;
    bool in_run, in_assertion, follows_tag, has_crashed;
    size_t cases_ended, cases_failed;
    struct xml_case {
        char *key; /* NULL between cases */
        struct strings sections;
        char *skip_reason;
        bool should_fail, may_fail, had_failure, has_result, succeeded, skipped;
    } current;
};

/* Adds a case by the name that its listing shows. */
void xml_cases_add(struct case_list *list, const char *name, const struct test_traits *traits);
/* No filter tells cases of one name apart, so they become one test. */
void xml_cases_merge_namesakes(struct case_list *list);

void xml_cases_read_line(struct case_reader *reader, const struct line *line);
void xml_cases_finish(struct case_reader *reader);
size_t xml_cases_size_of_open_mark(const char *unfinished);
