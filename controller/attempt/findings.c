#include "controller/attempt/findings.h"

#include "controller/sources/json_bytes.h"
#include "controller/sources/pattern.h"

#include <stdio.h>
#include <stdlib.h>

#define PIGLIT_PREFIX "PIGLIT:"

static void add_piglit_line(struct findings *findings, const char *json)
{
    json_auto_t *report = json_load_any_bytes(json, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    const char *result = json_string_value(json_object_get(report, "result")), *name;
    if (result)
        snprintf(findings->piglit, sizeof findings->piglit, "%s", result);
    json_t *subtest, *subtests = json_object_get(report, "subtest");
    json_object_foreach(subtests, name, subtest)
        findings->piglit_subtest_failed |= string_is(json_string_value(subtest), "fail");
}

static void begin_case(struct findings *findings, const struct gtest_line *line, bool is_asked)
{
    if (is_asked) {
        findings->case_begun = findings->in_case = true;
        *findings->other_case = 0;
    } else {
        snprintf(findings->other_case, sizeof findings->other_case, "%.*s", (int)line->name_size,
                 line->name);
        findings->others_ran = true;
    }
    findings->turns += !findings->over;
}

static void end_case(struct findings *findings, const struct gtest_line *line, bool is_asked)
{
    bool failed = line->mark == GTEST_FAILED;
    if (*findings->other_case) {
        struct gtest_line cut = *line;
        cut.name_size = SMALLER(cut.name_size, sizeof findings->other_case - 1);
        if (gtest_line_names(&cut, findings->other_case)) {
            *findings->other_case = 0;
            findings->other_failed |= failed;
        }
    } else if (is_asked) {
        findings->in_case = false;
        if (findings->case_end != GTEST_FAILED)
            findings->case_end = line->mark;
    } else if (failed && !findings->in_case && !findings->over) {
        /* The brief printer names a case only after the messages of its failure. */
        findings->other_failed = true;
        findings->loose_failure = false;
    }
}

static void add_line_between_cases(struct findings *findings, const struct gtest_line *line,
                                   bool is_asked)
{
    switch (line->mark) {
    case GTEST_BEGIN:
        findings->begun = true;
        break;
    case GTEST_BEGIN_EMPTY:
        findings->empty = true;
        break;
    case GTEST_END:
        findings->over = true;
        break;
    case GTEST_FAILURE_MESSAGE:
        findings->loose_failure = true;
        break;
    case GTEST_SUITE_FAILED:
        *(is_asked || !line->name ? &findings->suite_failed : &findings->other_suite_failed) = true;
        break;
    case GTEST_XML_OK:
    case GTEST_XML_SKIPPED:
        findings->xml_is_at_case = is_asked;
        findings->others_ran |= !is_asked;
        if (is_asked)
            findings->case_in_xml = line->mark;
        break;
    case GTEST_XML_FAILED:
        if (findings->xml_is_at_case)
            findings->case_in_xml = line->mark;
        else
            findings->other_failed = true;
        break;
    default:
        break;
    }
}

/* Within a case, marks, banners and XML are that case's own output, as from a program that it
 * starts. */
void findings_add_gtest_line(struct findings *findings, const char *name, const char *text)
{
    struct gtest_line line = gtest_parse_line(text);
    if (findings->awaits_message && line.mark == GTEST_NO_MARK)
        snprintf(findings->skip_message, sizeof findings->skip_message, "%s", text);
    findings->awaits_message =
        line.mark == GTEST_SKIP_MESSAGE && !*findings->other_case && !findings->case_end;
    findings->skip_announced |= findings->awaits_message;

    bool is_asked = name && gtest_line_names(&line, name);
    bool within = findings->in_case || *findings->other_case;
    if (line.mark == GTEST_RUN && (is_asked || !within))
        begin_case(findings, &line, is_asked);
    else if (line.mark == GTEST_OK || line.mark == GTEST_SKIPPED || line.mark == GTEST_FAILED)
        end_case(findings, &line, is_asked);
    else if (!within)
        add_line_between_cases(findings, &line, is_asked);
}

void findings_add_line(struct findings *findings, const struct test *test, const char *text)
{
    const char *json = string_after(text, PIGLIT_PREFIX), *name = test_asked_case(test);
    if (name || test->gtest_binary)
        findings_add_gtest_line(findings, name, text);
    else if (json && !test->traits->ctest)
        add_piglit_line(findings, json);
}

bool findings_lack_case(const struct findings *findings)
{
    return !findings->turns && !findings->case_end && !findings->case_in_xml && !findings->empty &&
           !(findings->over && findings->skip_announced && !findings->other_failed);
}

struct wanted {
    const struct pattern *pattern, **finding;
    struct pattern_search *search;
};

bool test_has_patterns(const struct test *test)
{
    const struct ctest_rules *rules = test->traits->ctest;
    return rules && (rules->pass || rules->fail || rules->skip || rules->timeout_after);
}

static void look_for(struct scanner *scanner, const struct pattern *const *patterns,
                     const struct pattern **finding)
{
    list_each(pattern, patterns)
        array_push(&scanner->wanted,
                   (struct wanted){ *pattern, finding, pattern_search_new(*pattern) });
}

static void note_if_found(const struct wanted *wanted)
{
    if (!*wanted->finding && pattern_search_found(wanted->search))
        *wanted->finding = wanted->pattern;
}

static bool holds_tag(const char *data, size_t size, const char *opening, const char *closing)
{
    const char *at = memmem(data, size, opening, strlen(opening));
    return at && memmem(at, size - (size_t)(at - data), closing, strlen(closing));
}

/* ctest's expressions see each line without its carriage returns, and none that is meant for ctest
 * itself. Only TIMEOUT_AFTER_MATCH is tried before the output is complete. */
static void search_in(struct scanner *scanner, const char *data, size_t size, bool ends_line)
{
    if (size && memchr(data, '<', size) &&
        (holds_tag(data, size, "<CTestDetails>", "</CTestDetails>") ||
         holds_tag(data, size, "<CTestLabel>", "</CTestLabel>")))
        return;
    while (ends_line && size && data[size - 1] == '\r')
        size--;
    scanner->in_line = !ends_line;
    array_each(wanted, &scanner->wanted) {
        pattern_search_feed(wanted->search, data, size);
        pattern_search_feed(wanted->search, "\n", ends_line);
        if (ends_line && wanted->finding == &scanner->findings.timeout_after)
            note_if_found(wanted);
    }
}

static void on_line(void *context, const struct line *line)
{
    struct scanner *scanner = context;
    findings_add_line(&scanner->findings, scanner->test, line->text);
    /* For ctest a NUL ends a line too. */
    for (size_t at = 0; scanner->wanted.count && at < line->size;) {
        size_t size = strnlen(line->data + at, line->size - at);
        bool ends_in_nul = at + size < line->size;
        bool ends_in_newline = !ends_in_nul && line->data[line->size - 1] == '\n';
        search_in(scanner, line->data + at, size - ends_in_newline, ends_in_nul || ends_in_newline);
        at += size + 1;
    }
}

void scanner_init(struct scanner *scanner, const struct test *test)
{
    *scanner = (struct scanner){ .test = test, .lines = { on_line, scanner } };
    const struct ctest_rules *rules = test->traits->ctest;
    if (test->kind == TEST_COMMAND && !test->gtest_binary && !test_has_patterns(test) &&
        !test_asked_case(test))
        scanner->lines.prefix = PIGLIT_PREFIX;
    if (!rules)
        return;
    look_for(scanner, rules->pass, &scanner->findings.pass);
    look_for(scanner, rules->fail, &scanner->findings.fail);
    look_for(scanner, rules->skip, &scanner->findings.skip);
    look_for(scanner, rules->timeout_after, &scanner->findings.timeout_after);
}

void scanner_feed(struct scanner *scanner, const char *data, size_t size)
{
    if (scanner->test->kind != TEST_GTEST_BINARY)
        lines_feed(&scanner->lines, data, size);
}

void scanner_finish(struct scanner *scanner)
{
    lines_finish(&scanner->lines);
    /* ctest ends the last line, if the test did not. */
    if (scanner->in_line)
        search_in(scanner, "", 0, true);
    array_each(wanted, &scanner->wanted) {
        note_if_found(wanted);
        pattern_search_free(wanted->search);
    }
    free(scanner->wanted.items);
    memset(&scanner->wanted, 0, sizeof scanner->wanted);
}
