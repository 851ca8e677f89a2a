#include "controller/sources/frameworks/xml_cases.h"

#include "controller/sources/frameworks/reader.h"
#include "controller/sources/frameworks/xml.h"

#include <ctype.h>
#include <stdlib.h>

enum {
    TEXT_MAX_BYTES = 1024 * 1024, /* of a tag; a longer text is logged in pieces */
    SECTIONS_MAX = 100
};

struct xml_element {
    const char *name;
    enum {
        ROLE_NONE,
        ROLE_RUN,
        ROLE_CASE,
        ROLE_SECTION,
        ROLE_RESULT,
        ROLE_COUNTS,
        ROLE_ASSERTION,
        ROLE_FAILURE,
        ROLE_SKIP,
    } role;
    const char *label; /* what its text follows in a log; NULL if it has no text of its own */
};

static const struct xml_element elements[] = {
    { "Catch", ROLE_RUN },
    { "Catch2TestRun", ROLE_RUN },
    { "doctest", ROLE_RUN },
    { "TestCase", ROLE_CASE },
    { "Section", ROLE_SECTION },
    { "SubCase", ROLE_SECTION },
    { "OverallResult", ROLE_RESULT },
    { "OverallResultsAsserts", ROLE_RESULT },
    { "OverallResultsCases", ROLE_COUNTS },
    { "OverallResultsTestCases", ROLE_COUNTS },
    { "Expression", ROLE_ASSERTION },
    { "Message", ROLE_ASSERTION },
    { "Exception", ROLE_FAILURE, "  exception: " },
    { "Failure", ROLE_FAILURE, "  " },
    { "FatalErrorCondition", ROLE_FAILURE, "  " },
    { "Skip", ROLE_SKIP, "skipped: " },
    { "Original", ROLE_NONE, "  " },
    { "Expanded", ROLE_NONE, "  with values: " },
    { "ExpectedException", ROLE_NONE, "  expected exception: " },
    { "ExpectedExceptionString", ROLE_NONE, "  expected message: " },
    { "Text", ROLE_NONE, "  " },
    { "Info", ROLE_NONE, "info: " },
    { "Warning", ROLE_NONE, "warning: " },
    { "StdOut", ROLE_NONE, "" },
    { "StdErr", ROLE_NONE, "" },
    { "?xml" },
    { "Group" },
    { "Options" },
    { "OverallResults" },
    { "Randomness" },
    { "TestSuite" },
};

/* A listing and a run may differ in whether they trim a name, and in whether they spell control
 * characters and stray bytes as \xNN. */
static char *key_of(const char *name)
{
    auto_buffer struct buffer key = { 0 };
    for (const char *at = name; *at; at++) {
        bool is_spelled = string_after(at, "\\x") && strspn(at + 2, "0123456789ABCDEF") >= 2;
        long code = is_spelled ? strtol((char[]){ at[2], at[3], 0 }, NULL, 16) : 0;
        bool is_byte = code && !isprint((int)code);
        buffer_add(&key, is_byte ? &(char){ (char)code } : at, 1);
        at += is_byte ? 3 : 0;
    }
    return xstrdup(key.data ? string_trim(key.data) : "");
}

void xml_cases_add(struct case_list *list, const char *name, const struct test_traits *traits)
{
    auto_free char *key = key_of(name);
    array_push(&list->cases,
               (struct listed_case){ arena_strdup(&list->strings, name),
                                     arena_strdup(&list->strings, key), .traits = traits });
}

static int compare_cases(const void *a, const void *b)
{
    const struct listed_case *left = *(struct listed_case *const *)a,
                             *right = *(struct listed_case *const *)b;
    int order = strcmp(left->key, right->key);
    return order ? order : (left > right) - (left < right);
}

void xml_cases_merge_namesakes(struct case_list *list)
{
    ARRAY(struct listed_case *) sorted = { 0 };
    array_each(listed, &list->cases)
        array_push(&sorted, listed);
    array_sort(&sorted, compare_cases);
    struct listed_case *first = NULL;
    array_each(listed, &sorted) {
        if (!first || !string_is(first->key, (*listed)->key)) {
            first = *listed;
            continue;
        }
        first->runs_alone = true;
        first->traits = (*listed)->traits ? first->traits : NULL;
        (*listed)->name = NULL;
    }
    free(sorted.items);
    size_t count = 0;
    array_each(listed, &list->cases)
        if (listed->name)
            list->cases.items[count++] = *listed;
    list->cases.count = count;
}

static void forget_case(struct xml_case *current)
{
    free(current->key);
    free(current->skip_reason);
    strings_clear(&current->sections);
    *current = (struct xml_case){ 0 };
}

/* Tags that are out of place come from the test, or from a process that it started or forked. */
static bool expect(struct case_reader *reader, bool is_in_place)
{
    if (!is_in_place)
        reader_mark(reader, (struct mark){ MARK_DOUBT });
    return is_in_place;
}

static void begin_case(struct case_reader *reader, const struct xml_tag *tag)
{
    struct xml_case *current = &((struct xml_reading *)reader->state)->current;
    auto_free char *name = xml_attribute(tag, "name"), *tags = xml_attribute(tag, "tags");
    if (!expect(reader, name && !current->key))
        return;
    current->key = key_of(name);
    current->should_fail =
        xml_attribute_is(tag, "should_fail", "true") || (tags && strcasestr(tags, "[!shouldfail]"));
    current->may_fail = xml_attribute_is(tag, "may_fail", "true");
    reader_mark(reader, (struct mark){ MARK_CASE_BEGAN, current->key });
}

/* Before 2.4.7, doctest leaves the verdict to its reader. */
static bool meets_decorators(const struct xml_case *current, const struct xml_tag *result)
{
    auto_free char *expected = xml_attribute(result, "expected_failures");
    if (current->should_fail)
        return current->had_failure;
    if (current->may_fail && current->had_failure)
        return true;
    return expected ? xml_attribute_is(result, "failures", expected) : !current->had_failure;
}

static void read_result(struct xml_case *current, const struct xml_tag *tag)
{
    auto_free char *success =
        xml_attribute(tag, xml_tag_is(tag, "OverallResult") ? "success" : "test_case_success");
    auto_free char *skips = xml_attribute(tag, "skips");
    current->has_result = true;
    current->succeeded = success ? string_is(success, "true") : meets_decorators(current, tag);
    current->skipped = skips && !string_is(skips, "0");
}

static enum status status_of(const struct xml_case *current)
{
    if (!current->succeeded)
        return current->should_fail && !current->had_failure ? STATUS_XPASS : STATUS_FAIL;
    return current->had_failure ? STATUS_XFAIL : current->skipped ? STATUS_SKIP : STATUS_PASS;
}

/* After a crash, both frameworks close the case from their signal handler and then die. The case
 * is left open here, so that the signal becomes its verdict. */
static void end_case(struct case_reader *reader)
{
    struct xml_reading *reading = reader->state;
    struct xml_case *current = &reading->current;
    if (!expect(reader, current->has_result))
        return;
    enum status status = status_of(current);
    if (!reading->has_crashed)
        reader_mark(reader,
                    (struct mark){ MARK_CASE_ENDED, current->key,
                                   status == STATUS_SKIP ? current->skip_reason : NULL, status });
    reading->cases_ended++;
    reading->cases_failed += !current->succeeded;
    forget_case(current);
}

static size_t count_in(const struct xml_tag *tag, const char *name)
{
    auto_free char *count = xml_attribute(tag, name);
    return count ? strtoul(count, NULL, 10) : 0;
}

/* The framework's own counts show whether a case printed tags that passed for its, or failed
 * without a word, as one does that outlasts its timeout in a doctest before 2.4.7. */
static void check_counts(struct case_reader *reader, const struct xml_tag *tag)
{
    const struct xml_reading *reading = reader->state;
    size_t failed = count_in(tag, "failures");
    size_t total = failed + count_in(tag, "successes") + count_in(tag, "expectedFailures") +
                   count_in(tag, "skips");
    expect(reader, reading->has_crashed ||
                       (total == reading->cases_ended && failed == reading->cases_failed));
}

static void log_place(struct case_reader *reader, const struct xml_tag *tag, bool failed)
{
    const struct xml_case *current = &((struct xml_reading *)reader->state)->current;
    auto_free char *file = xml_attribute(tag, "filename"), *line = xml_attribute(tag, "line"),
                   *type = xml_attribute(tag, "type");
    auto_buffer struct buffer text = { 0 };
    if (!file || !line)
        return;
    buffer_format(&text, "%s:%s:%s%s%s", file, line, failed ? " FAILED" : "", type ? " " : "",
                  type ? type : "");
    array_each(section, &current->sections)
        buffer_format(&text, "%s%s", section == current->sections.items ? ", in " : " / ",
                      *section);
    buffer_add_text(&text, "\n");
    reader_output(reader, text.data, text.size);
}

static void read_report(struct case_reader *reader, const struct xml_element *element,
                        const struct xml_tag *tag)
{
    struct xml_reading *reading = reader->state;
    auto_free char *type = xml_attribute(tag, "type");
    bool is_warning = string_after(type ? type : "", "WARN") != NULL;
    /* An assertion says for itself whether an exception within it is a failure. */
    bool failed = element->role == ROLE_FAILURE
                      ? !reading->in_assertion
                      : !is_warning && !xml_attribute_is(tag, "success", "true");
    if (!reading->in_assertion)
        log_place(reader, tag, failed);
    reading->current.had_failure |= failed && reading->current.key;
    reading->has_crashed |=
        xml_tag_is(tag, "FatalErrorCondition") || xml_attribute_is(tag, "crash", "true");
    reading->in_assertion |= element->role == ROLE_ASSERTION;
}

static void open_element(struct case_reader *reader, const struct xml_element *element,
                         const struct xml_tag *tag)
{
    struct xml_reading *reading = reader->state;
    struct xml_case *current = &reading->current;
    reading->in_text = element->label ? element : NULL;
    if (element->role == ROLE_RUN && expect(reader, !reading->in_run)) {
        reading->in_run = true;
        reader_mark(reader, (struct mark){ MARK_RUN_BEGAN });
    } else if (element->role == ROLE_CASE) {
        begin_case(reader, tag);
    } else if (element->role == ROLE_SECTION && current->sections.count < SECTIONS_MAX) {
        auto_free char *name = xml_attribute(tag, "name");
        strings_add(&current->sections, name ? name : "");
    } else if (element->role == ROLE_RESULT && current->key) {
        read_result(current, tag);
    } else if (element->role == ROLE_COUNTS) {
        check_counts(reader, tag);
    } else if (element->role == ROLE_ASSERTION || element->role == ROLE_FAILURE) {
        read_report(reader, element, tag);
    }
}

static void close_element(struct case_reader *reader, const struct xml_element *element)
{
    struct xml_reading *reading = reader->state;
    struct strings *sections = &reading->current.sections;
    reading->in_text = NULL;
    if (element->role == ROLE_RUN && expect(reader, reading->in_run && !reading->current.key)) {
        reading->in_run = false;
        reader_mark(reader, (struct mark){ MARK_RUN_ENDED });
    } else if (element->role == ROLE_CASE) {
        end_case(reader);
    } else if (element->role == ROLE_SECTION && sections->count) {
        free(sections->items[--sections->count]);
        sections->items[sections->count] = NULL;
    } else if (element->role == ROLE_ASSERTION) {
        reading->in_assertion = false;
    }
}

static void log_said(struct case_reader *reader)
{
    struct xml_reading *reading = reader->state;
    const char *said = reading->said.size ? string_trim(reading->said.data) : "";
    if (*said) {
        auto_free char *text = xformat("%s%s\n", reading->in_text->label, said);
        reader_output(reader, text, strlen(text));
    }
    if (*said && reading->in_text->role == ROLE_SKIP && !reading->current.skip_reason)
        reading->current.skip_reason = xstrdup(said);
    buffer_clear(&reading->said);
}

/* Blanks beside a tag only lay the XML out. */
static void read_text(struct case_reader *reader, const char *at, const char *end, bool before_tag)
{
    struct xml_reading *reading = reader->state;
    size_t size = (size_t)(end - at);
    if (reading->in_text) {
        xml_decode(at, size, &reading->said);
        if (before_tag || reading->said.size > TEXT_MAX_BYTES)
            log_said(reader);
    } else if (!(before_tag || reading->follows_tag) || strspn(at, " \n") < size) {
        reader_output(reader, at, size);
    }
    reading->follows_tag = before_tag || (reading->follows_tag && !size);
}

static const struct xml_element *element_of(const struct xml_tag *tag)
{
    for (size_t i = 0; i < COUNT_OF(elements); i++)
        if (xml_tag_is(tag, elements[i].name))
            return &elements[i];
    return NULL;
}

void xml_cases_read_line(struct case_reader *reader, const struct line *line)
{
    struct xml_reading *reading = reader->state;
    struct buffer *unread = &reading->unfinished;
    buffer_add(unread, line->data, line->size);
    const char *done = unread->data, *end = done + unread->size;
    for (const char *at = done; (at = memchr(at, '<', (size_t)(end - at))); at++) {
        struct xml_tag tag;
        enum xml_found found = xml_read_tag(at, end, &tag);
        const struct xml_element *element = found == XML_NO_TAG ? NULL : element_of(&tag);
        if (!element || (found == XML_UNFINISHED && unread->size > TEXT_MAX_BYTES))
            continue;
        read_text(reader, done, at, true);
        if (found == XML_UNFINISHED) {
            buffer_consume(unread, (size_t)(at - unread->data));
            return;
        }
        if (tag.opens)
            open_element(reader, element, &tag);
        if (tag.closes)
            close_element(reader, element);
        done = tag.end;
        at = done - 1;
    }
    read_text(reader, done, end, false);
    buffer_consume(unread, unread->size);
}

void xml_cases_finish(struct case_reader *reader)
{
    struct xml_reading *reading = reader->state;
    log_said(reader);
    reader_output(reader, reading->unfinished.data, reading->unfinished.size);
    buffer_clear(&reading->unfinished);
    forget_case(&reading->current);
}

/* Catch2 3 ends the line of a case's tag only when it has more to say. */
size_t xml_cases_size_of_open_mark(const char *unfinished)
{
    const char *at = strstr(unfinished, "<TestCase ");
    struct xml_tag tag;
    if (at)
        return xml_read_tag(at, at + strlen(at), &tag) == XML_TAG ? (size_t)(tag.end - unfinished)
                                                                  : 0;
    /* The name may have held a line end. */
    return string_ends_with(unfinished, "\">") ? strlen(unfinished) : 0;
}
