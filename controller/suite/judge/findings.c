#include "controller/suite/judge/findings.h"

#include "controller/sources/pattern.h"

#include <jansson.h>
#include <stdio.h>

static void add_piglit_line(struct findings *findings, const char *json)
{
    json_auto_t *report = json_loads(json, 0, NULL);
    const char *result = json_string_value(json_object_get(report, "result")), *name;
    if (result)
        snprintf(findings->piglit, sizeof findings->piglit, "%s", result);
    json_t *subtest, *subtests = json_object_get(report, "subtest");
    json_object_foreach(subtests, name, subtest)
        findings->piglit_subtest_failed |= string_is(json_string_value(subtest), "fail");
}

static void add_gtest_line(struct findings *findings, const char *name, const char *text)
{
    struct gtest_line line = gtest_parse_line(text);
    if (findings->awaits_message && line.mark == GTEST_NO_MARK)
        snprintf(findings->skip_message, sizeof findings->skip_message, "%s", text);
    findings->awaits_message = line.mark == GTEST_SKIP_MESSAGE;
    findings->skip_announced |= findings->awaits_message;
    if (line.name && !gtest_line_names(&line, name))
        return;
    /* Within a case, banners are the case's own output, as from a program that it starts. */
    bool within = findings->case_begun && !findings->case_end;
    switch (line.mark) {
    case GTEST_RUN:
        findings->case_begun = true;
        break;
    case GTEST_OK:
    case GTEST_SKIPPED:
    case GTEST_FAILED:
        if (findings->case_end != GTEST_FAILED)
            findings->case_end = line.mark;
        break;
    case GTEST_BEGIN:
    case GTEST_BEGIN_EMPTY:
        findings->begun |= !within;
        findings->empty |= !within && line.mark == GTEST_BEGIN_EMPTY;
        break;
    case GTEST_END:
        findings->over |= !within;
        break;
    case GTEST_SUITE_FAILED:
        findings->suite_failed |= !within;
        break;
    case GTEST_XML_OK:
    case GTEST_XML_SKIPPED:
    case GTEST_XML_FAILED:
        findings->case_in_xml = line.mark;
        break;
    default:
        break;
    }
}

void findings_add_line(struct findings *findings, const struct test *test, const char *text)
{
    const char *json = string_after(text, "PIGLIT:");
    if (test->kind == TEST_GTEST_CASE)
        add_gtest_line(findings, test->gtest_case, text);
    else if (json)
        add_piglit_line(findings, json);
}

bool findings_lack_case(const struct findings *findings)
{
    return !findings->case_begun && !findings->case_end && !findings->case_in_xml &&
           !findings->empty && !(findings->over && findings->skip_announced);
}

bool test_has_patterns(const struct test *test)
{
    const struct ctest_rules *rules = test->traits->ctest;
    return rules && (rules->pass || rules->fail || rules->skip);
}

static void search(const struct scanner *scanner, const struct pattern *const *patterns,
                   bool at_end, const struct pattern **found)
{
    list_each(pattern, patterns)
        if (!*found &&
            pattern_found(*pattern, buffer_text(&scanner->window), !scanner->window_moved, at_end))
            *found = *pattern;
}

static void search_window(struct scanner *scanner, bool at_end)
{
    const struct ctest_rules *rules = scanner->test->traits->ctest;
    search(scanner, rules->pass, at_end, &scanner->findings.pass);
    search(scanner, rules->fail, at_end, &scanner->findings.fail);
    search(scanner, rules->skip, at_end, &scanner->findings.skip);
}

static void on_line(void *context, const struct line *line)
{
    struct scanner *scanner = context;
    if (!test_has_patterns(scanner->test)) {
        findings_add_line(&scanner->findings, scanner->test, line->text);
        return;
    }
    buffer_add_text(&scanner->window, line->text);
    if (line->data[line->size - 1] == '\n')
        buffer_add_text(&scanner->window, "\n");
    if (scanner->window.size > SCANNER_WINDOW_BYTES) {
        search_window(scanner, false);
        buffer_consume(&scanner->window, scanner->window.size - SCANNER_OVERLAP_BYTES);
        scanner->window_moved = true;
    }
}

void scanner_init(struct scanner *scanner, const struct test *test)
{
    *scanner = (struct scanner){ .test = test, .lines = { on_line, scanner } };
}

void scanner_feed(struct scanner *scanner, const char *data, size_t size)
{
    lines_feed(&scanner->lines, data, size);
}

void scanner_finish(struct scanner *scanner)
{
    lines_finish(&scanner->lines);
    struct buffer *window = &scanner->window;
    /* ctest ends the last line, if the test did not. */
    if (window->size && window->data[window->size - 1] != '\n')
        buffer_add_text(window, "\n");
    if (test_has_patterns(scanner->test))
        search_window(scanner, true);
    buffer_clear(window);
}
