#include "controller/sources/frameworks/gtest.h"

#include "controller/sources/frameworks/reader.h"
#include "controller/sources/frameworks/xml.h"

#include <ctype.h>
#include <stdlib.h>

#define XML_FLAG "--gtest_output=xml:/dev/stdout"

/* The lines that GoogleTest prints, and those of its XML report. */
struct gtest_line {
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
    } mark;
    /* Of the case or the suite, if the mark has one. It points into the line. */
    const char *name;
    size_t name_size;
};

struct gtest_reading {
    bool awaits_skip_message;
    char *reported; /* the last case in the XML report */
};

static struct gtest_line parse_line(const char *line);

/* `at` is inside an attribute's quotes. */
static void read_attribute(const char *at, struct buffer *out)
{
    xml_decode(at, strcspn(at, "\""), out);
}

static void parse_xml_listing(const struct strings *lines, struct strings *cases)
{
    auto_buffer struct buffer suite = { 0 };
    array_each(line, lines) {
        auto_buffer struct buffer name = { 0 };
        const char *at;
        if ((at = string_after(*line, "  <testsuite name=\""))) {
            buffer_clear(&suite);
            read_attribute(at, &suite);
        } else if ((at = string_after(*line, "    <testcase name=\""))) {
            read_attribute(at, &name);
        }
        if (name.size)
            strings_format(cases, "%s.%s", buffer_text(&suite), buffer_text(&name));
    }
}

static void parse_text_listing(const struct strings *lines, size_t first, size_t end,
                               struct strings *cases)
{
    for (const char *suite = NULL; first < end && lines->items[first]; first++) {
        char **line = &lines->items[first];
        char *comment = strstr(*line, "  # ");
        if (comment)
            *comment = 0;
        const char *name = string_after(*line, "  ");
        if (!name && string_ends_with(*line, "."))
            suite = *line;
        else if (name && suite && *name && !isspace((unsigned char)*name))
            strings_format(cases, "%s%s", suite, name);
    }
}

/* A listing's indented lines and its comments hold parameters, which may be any text. */
static bool shows_a_run(const struct strings *lines)
{
    array_each(line, lines) {
        enum gtest_mark mark = parse_line(*line).mark;
        if (mark == GTEST_XML_OK || mark == GTEST_XML_SKIPPED ||
            ((mark == GTEST_RUN || mark == GTEST_END) && **line != ' ' && !strstr(*line, "  # ")))
            return true;
    }
    return false;
}

/* GoogleTest prints its listing in one piece, so what both calls start and end with is no part. */
static void parse_difference(const struct strings *lines, const char *control,
                             struct strings *cases)
{
    auto_strings struct strings others = { 0 }, false_cases = { 0 };
    strings_split(&others, control, "\r\n");
    size_t first = 0, end = lines->count, others_end = others.count;
    while (first < SMALLER(end, others_end) && string_is(lines->items[first], others.items[first]))
        first++;
    while (first < SMALLER(end, others_end) &&
           string_is(lines->items[end - 1], others.items[others_end - 1]))
        end--, others_end--;
    parse_text_listing(&others, first, others_end, &false_cases);
    if (!false_cases.count)
        parse_text_listing(lines, first, end, cases);
}

/* GoogleTest's XML shows itself to be a listing, but main() may send that elsewhere. Any program
 * might print what looks like the plain one, so that counts only as far as the control lacks it. */
static enum listing_state parse_listing(const char *text, const char *control,
                                        struct strings *cases)
{
    auto_strings struct strings lines = { 0 }, seeming = { 0 };
    strings_split(&lines, text, "\r\n");
    if (shows_a_run(&lines))
        return LISTING_ABSENT;
    if (strings_contain(&lines, "</testsuites>")) {
        parse_xml_listing(&lines, cases);
        return LISTING_SHOWN;
    }
    if (control)
        parse_difference(&lines, control, cases);
    else
        parse_text_listing(&lines, 0, lines.count, &seeming);
    return cases->count ? LISTING_SHOWN : seeming.count ? LISTING_NEEDS_CONTROL : LISTING_ABSENT;
}

static bool is_disabled(const char *name)
{
    return string_after(name, "DISABLED_") || strstr(name, "/DISABLED_") ||
           strstr(name, ".DISABLED_");
}

static enum listing_state read_listing(struct case_list *list)
{
    static const struct test_traits disabled = { .disabled = "its name says DISABLED_" };
    auto_strings struct strings names = { 0 };
    enum listing_state state = parse_listing(list->text, list->control, &names);
    array_each(name, &names)
        array_push(&list->cases,
                   (struct listed_case){
                       arena_strdup(&list->strings, *name),
                       .traits = is_disabled(*name) && !list->runs_disabled ? &disabled : NULL });
    return state;
}

static void listing_words(struct strings *words)
{
    strings_add(words, "--gtest_list_tests");
    strings_add(words, XML_FLAG);
}

/* A filter has no way to quote its own ':' and '-'. */
static void name_cases(const struct case_order *order, struct strings *words)
{
    auto_buffer struct buffer filter = { 0 };
    for (size_t i = 0; i < order->count; i++) {
        buffer_add_text(&filter, i ? ":" : "--gtest_filter=");
        for (const char *at = order->cases[i]->case_name; *at; at++)
            buffer_add(&filter, strchr(":-*", *at) ? "?" : at, 1);
    }
    strings_add(words, buffer_text(&filter));
    if (order->purpose == ORDER_WITH_REPORT)
        strings_add(words, XML_FLAG);
}

const char *gtest_filtered_case(const char *const *words)
{
    const char *name = NULL;
    for (; words && *words; words++)
        if (string_after(*words, "--gtest_filter="))
            name = strchr(*words, '=') + 1;
    return name && strchr(name, '.') && !strpbrk(name, ":-*?") ? name : NULL;
}

/* After a case's name may come ", where GetParam() = 3" and " (12 ms)". */
static size_t printed_name_size(const char *name)
{
    const char *end = strstr(name, ", where ");
    if (!end && string_ends_with(name, " ms)"))
        end = strrchr(name, '(');
    size_t size = end ? (size_t)(end - name) : strlen(name);
    return size - (size && name[size - 1] == ' ');
}

static enum gtest_mark parse_banner(const char *text)
{
    if (string_after(text, "Running "))
        return string_after(text, "Running 0 ") ? GTEST_BEGIN_EMPTY : GTEST_BEGIN;
    return strstr(text, " ran.") ? GTEST_END : GTEST_NO_MARK;
}

/* After a skip in a global SetUp(), a case reads "completed", but began at time 0. */
static bool is_skipped_in_xml(const char *line)
{
    return strstr(line, " result=\"skipped\"") || strstr(line, " timestamp=\"1970-01-01T") ||
           strstr(line, " timestamp=\"1969-12-31T");
}

/* main() may ask for colour, which then ends between a mark and what follows it. */
static const char *after_mark(const char *text, const char *mark)
{
    const char *rest = string_after(text, mark);
    return rest && string_after(rest, "\033[m") ? rest + strlen("\033[m") : rest;
}

/* A mark need not start its line, since a case's own output may not end in a newline. */
static struct gtest_line parse_line(const char *line)
{
    static const struct {
        const char *text;
        enum gtest_mark mark;
    } marks[] = {
        { "[ RUN      ] ", GTEST_RUN },
        { "[       OK ] ", GTEST_OK },
        { "[  SKIPPED ] ", GTEST_SKIPPED },
        { "[  FAILED  ] ", GTEST_FAILED },
    };
    /* A failure outside any case is reported as a case with no name. */
    if (string_after(line, "    <testcase name=\"\" "))
        return (struct gtest_line){ GTEST_SUITE_FAILED };
    if (string_after(line, "    <testcase name=\"") && strstr(line, " status=\"run\""))
        return (struct gtest_line){ is_skipped_in_xml(line) ? GTEST_XML_SKIPPED : GTEST_XML_OK,
                                    line };
    if (string_after(line, "      <failure message="))
        return (struct gtest_line){ GTEST_XML_FAILED };
    if (string_ends_with(line, ": Failure"))
        return (struct gtest_line){ GTEST_FAILURE_MESSAGE };
    if (string_ends_with(line, ": Skipped"))
        return (struct gtest_line){ GTEST_SKIP_MESSAGE };
    for (const char *at = line; (at = strchr(at, '[')); at++) {
        const char *rest = after_mark(at, "[==========] ");
        if (rest)
            return (struct gtest_line){ parse_banner(rest) };
        for (size_t i = 0; i < COUNT_OF(marks); i++) {
            if (!(rest = after_mark(at, marks[i].text)))
                continue;
            if (string_ends_with(rest, ": SetUpTestSuite or TearDownTestSuite"))
                return (struct gtest_line){ GTEST_SUITE_FAILED, rest,
                                            (size_t)(strrchr(rest, ':') - rest) };
            return (struct gtest_line){ marks[i].mark, rest, printed_name_size(rest) };
        }
    }
    return (struct gtest_line){ GTEST_NO_MARK };
}

static char *key_in(const struct gtest_line *line)
{
    if (line->mark != GTEST_XML_OK && line->mark != GTEST_XML_SKIPPED)
        return xformat("%.*s%s", (int)line->name_size, line->name,
                       line->mark == GTEST_SUITE_FAILED ? "." : "");
    auto_buffer struct buffer key = { 0 };
    const char *suite = strstr(line->name, " classname=\"");
    read_attribute(suite ? strchr(suite, '"') + 1 : "", &key);
    buffer_add_text(&key, ".");
    read_attribute(strchr(line->name, '"') + 1, &key);
    return xstrdup(key.data);
}

static void read_line(struct case_reader *reader, const struct line *line)
{
    static const char *const headings[] = { "",
                                            "\\[==========] *",
                                            "\\[----------] *",
                                            "Note: Google Test filter = *",
                                            "Running main() from *",
                                            NULL };
    static const struct mark marks[] = {
        [GTEST_NO_MARK] = { MARK_SKIP_REASON },
        [GTEST_RUN] = { MARK_CASE_BEGAN },
        [GTEST_OK] = { MARK_CASE_ENDED, .status = STATUS_PASS },
        [GTEST_SKIPPED] = { MARK_CASE_ENDED, .status = STATUS_SKIP, .reason = "GTEST_SKIP" },
        [GTEST_FAILED] = { MARK_CASE_ENDED, .status = STATUS_FAIL },
        [GTEST_BEGIN] = { MARK_RUN_BEGAN },
        [GTEST_BEGIN_EMPTY] = { MARK_RUN_EMPTY },
        [GTEST_END] = { MARK_RUN_ENDED },
        [GTEST_SUITE_FAILED] = { MARK_FIXTURE_FAILED },
        [GTEST_SKIP_MESSAGE] = { MARK_SKIP_REASON, .reason = "GTEST_SKIP" },
        [GTEST_FAILURE_MESSAGE] = { MARK_FAILURE },
        [GTEST_XML_OK] = { MARK_CASE_REPORTED, .status = STATUS_PASS },
        [GTEST_XML_SKIPPED] = { MARK_CASE_REPORTED, .status = STATUS_SKIP, .reason = "GTEST_SKIP" },
        [GTEST_XML_FAILED] = { MARK_CASE_REPORTED, .status = STATUS_FAIL },
    };
    struct gtest_reading *reading = reader->state;
    struct gtest_line parsed = parse_line(line->text);
    auto_free char *key = parsed.name ? key_in(&parsed) : NULL;
    struct mark mark = marks[parsed.mark];
    mark.key = parsed.mark == GTEST_XML_FAILED ? reading->reported : key;
    if (parsed.mark == GTEST_NO_MARK)
        mark.reason = line->text;
    if (mark.kind == MARK_CASE_REPORTED && key) {
        free(reading->reported);
        reading->reported = xstrdup(key);
    }
    bool is_mark = parsed.mark != GTEST_NO_MARK || (reading->awaits_skip_message && *line->text);
    reading->awaits_skip_message = parsed.mark == GTEST_SKIP_MESSAGE;

    if (mark.kind == MARK_CASE_BEGAN)
        reader_mark(reader, mark);
    if (strchr("[NR", *line->text) && string_matches_any(line->text, headings))
        reader_heading(reader, line->data, line->size);
    else
        reader_output(reader, line->data, line->size);
    if (is_mark && mark.kind != MARK_CASE_BEGAN)
        reader_mark(reader, mark);
}

static void finish_reading(struct case_reader *reader)
{
    free(((struct gtest_reading *)reader->state)->reported);
}

const struct framework framework_gtest = {
    .name = "GoogleTest",
    .signature =
        (const char *const[]){ "This program contains tests written using Google Test", NULL },
    .libraries =
        (const char *const[]){ "libgtest*.so*", "libllvm_gtest*.so*", "libgmock*.so*", NULL },
    /* These would hide a case, or change the lines that mark it. */
    .environment =
        (const char *const[]){ "GTEST_BRIEF", "GTEST_COLOR", "GTEST_FAIL_FAST", "GTEST_OUTPUT",
                               "GTEST_REPEAT", "GTEST_SHARD_INDEX", "GTEST_TOTAL_SHARDS",
                               "TESTBRIDGE_TEST_RUNNER_FAIL_FAST", NULL },
    .stand_ins = (const char *const[]){ "GTEST_FAIL_FAST", "--fail-fast", "GTEST_OUTPUT",
                                        "--junit or --json", "GTEST_REPEAT", "--repeat",
                                        "GTEST_TOTAL_SHARDS", "--shard", NULL },
    .run_disabled_variable = "GTEST_ALSO_RUN_DISABLED_TESTS",
    .listing_words = listing_words,
    .name_cases = name_cases,
    .read_listing = read_listing,
    .control_word = "--gtest_filter=-*",
    .read_line = read_line,
    .finish_reading = finish_reading,
    .state_size = sizeof(struct gtest_reading),
    .marks_are_usual_output = true,
    .has_report = true,
    .failure_code = 1,
};
