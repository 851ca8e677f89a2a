#include "controller/attempt/findings.h"

#include "controller/sources/frameworks/gtest.h"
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

static void begin_case(struct findings *findings, const struct mark *mark, bool is_asked)
{
    if (is_asked) {
        findings->case_begun = findings->in_case = true;
        *findings->other_case = 0;
    } else {
        snprintf(findings->other_case, sizeof findings->other_case, "%s",
                 *mark->key ? mark->key : "a case with no name");
        findings->others_ran = true;
    }
    findings->turns += !findings->over;
}

static void keep_reason(struct findings *findings, const struct mark *mark)
{
    snprintf(findings->reason, sizeof findings->reason, "%s", mark->reason ? mark->reason : "");
}

static void end_case(struct findings *findings, const struct mark *mark, bool is_asked)
{
    bool failed = status_is_failure(mark->status);
    if (*findings->other_case) {
        if (!*mark->key ||
            strncmp(mark->key, findings->other_case, sizeof findings->other_case - 1) == 0) {
            *findings->other_case = 0;
            findings->other_failed |= failed;
        }
    } else if (is_asked) {
        /* A case that runs twice has failed if it ever did, and is a skip only if it always was. */
        if (!findings->case_ended ||
            (!status_is_failure(findings->case_status) && mark->status != STATUS_SKIP)) {
            findings->case_status = mark->status;
            findings->pids = mark->pids;
            findings->is_lenient_xpass = mark->is_lenient_xpass;
            keep_reason(findings, mark);
        }
        findings->in_case = false;
        findings->case_ended = true;
    } else if (failed && !findings->in_case && !findings->over) {
        /* GoogleTest's brief printer names a case only after the messages of its failure. */
        findings->other_failed = true;
        findings->loose_failure = false;
    }
}

static void add_report(struct findings *findings, const struct mark *mark, bool is_asked)
{
    if (is_asked) {
        findings->case_reported = true;
        findings->reported_status = mark->status;
        keep_reason(findings, mark);
    } else {
        findings->others_ran |= mark->key != NULL;
        findings->other_failed |= status_is_failure(mark->status);
    }
}

static void add_mark_between_cases(struct findings *findings, const char *key,
                                   const struct mark *mark)
{
    findings->begun |= mark->kind == MARK_RUN_BEGAN;
    findings->empty |= mark->kind == MARK_RUN_EMPTY;
    findings->over |= mark->kind == MARK_RUN_ENDED;
    findings->stopped |= mark->kind == MARK_RUN_STOPPED;
    findings->loose_failure |= mark->kind == MARK_FAILURE;
    if (mark->kind == MARK_CASE_REPORTED)
        add_report(findings, mark, string_is(key, mark->key));
    if (mark->kind == MARK_FIXTURE_FAILED) {
        bool is_own = !mark->key || (key && string_after(key, mark->key));
        *(is_own ? &findings->suite_failed : &findings->other_suite_failed) = true;
    }
}

/* Within a case, other marks are that case's own output, as from a program that it starts. */
void findings_add_mark(struct findings *findings, const char *key, const struct mark *mark)
{
    bool is_asked = string_is(key, mark->key);
    bool within = findings->in_case || *findings->other_case;
    if (mark->kind == MARK_DOUBT)
        findings->in_doubt = true;
    else if (mark->kind == MARK_SKIP_REASON && !*findings->other_case && !findings->case_ended)
        snprintf(findings->skip_message, sizeof findings->skip_message, "%s", mark->reason);
    else if (mark->kind == MARK_CASE_BEGAN && (is_asked || !within))
        begin_case(findings, mark, is_asked);
    else if (mark->kind == MARK_CASE_ENDED)
        end_case(findings, mark, is_asked);
    else if (!within)
        add_mark_between_cases(findings, key, mark);
}

bool findings_lack_case(const struct findings *findings)
{
    return !findings->turns && !findings->case_ended && !findings->case_reported &&
           !findings->empty &&
           !(findings->over && *findings->skip_message && !findings->other_failed);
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
    if (scanner->test->traits->meson)
        meson_read_line(scanner->test->traits->meson, &scanner->findings.meson, line);
    const char *json = string_after(line->text, PIGLIT_PREFIX);
    if (json && !scanner->test->traits->ctest)
        add_piglit_line(&scanner->findings, json);
    /* For ctest a NUL ends a line too. */
    for (size_t at = 0; scanner->wanted.count && at < line->size;) {
        size_t size = strnlen(line->data + at, line->size - at);
        bool ends_in_nul = at + size < line->size;
        bool ends_in_newline = !ends_in_nul && line->data[line->size - 1] == '\n';
        search_in(scanner, line->data + at, size - ends_in_newline, ends_in_nul || ends_in_newline);
        at += size + 1;
    }
}

static void on_output(void *context, const char *data, size_t size, bool is_heading)
{
    (void)is_heading;
    const struct scanner *scanner = context;
    if (scanner->on_output)
        scanner->on_output(scanner->context, data, size);
}

static void on_mark(void *context, const struct mark *mark)
{
    struct scanner *scanner = context;
    findings_add_mark(&scanner->findings, test_asked_case(scanner->test), mark);
}

static bool needs_all_lines(const struct test *test)
{
    return test_has_patterns(test) ||
           (test->traits->meson && test->traits->meson->protocol != MESON_EXIT_CODE);
}

void scanner_init(struct scanner *scanner, const struct test *test)
{
    *scanner = (struct scanner){ .test = test, .lines = { on_line, scanner } };
    const struct ctest_rules *rules = test->traits->ctest;
    const struct framework *framework =
        rules && rules->gtest_case ? &framework_gtest : test->framework;
    if (framework && test->kind != TEST_UNLISTED)
        scanner->reader =
            (struct case_reader){ framework, &scanner->test, 1, on_output, on_mark, scanner };
    if (!framework && !needs_all_lines(test))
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
    if (scanner->reader.framework)
        reader_feed(&scanner->reader, data, size);
    if (scanner->lines.prefix || scanner->wanted.count || scanner->test->traits->meson)
        lines_feed(&scanner->lines, data, size);
}

void scanner_finish(struct scanner *scanner)
{
    reader_finish(&scanner->reader);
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
