/* JUnit XML. GitLab shows the body of a <failure>, and tells cases apart only by name, so the body
 * has everything and the name has the cell. Jenkins also reads Surefire's <flakyFailure>. */
#include "controller/results/formats/describe.h"
#include "controller/results/formats/display.h"
#include "controller/results/formats/formats.h"

#include <stdlib.h>

/* Past these totals logs are only named, since CI systems refuse very large reports. */
enum {
    FAILURE_LOG_BYTES = 16 * 1024,
    FAILURES_TOTAL_BYTES = 12 * 1024 * 1024,
    OTHER_LOG_BYTES = 4 * 1024,
    OTHERS_TOTAL_BYTES = 4 * 1024 * 1024
};

struct junit {
    const struct overview *overview;
    struct outlet *outlet;
    struct buffer xml;
    size_t failure_bytes, other_bytes;
};

/* The element that marks a case, or NULL for a success. */
static const char *element_of(const json_t *result)
{
    enum status status = event_status(result);
    if (status == STATUS_NOT_RUN || status == STATUS_LOST)
        return "error";
    if (status == STATUS_SKIP || status == STATUS_XFAIL)
        return "skipped";
    return event_fails(result) ? "failure" : NULL;
}

static void add_attribute(struct buffer *xml, const char *name, const char *value)
{
    auto_buffer struct buffer line = { 0 };
    display_inline(&line, "%s", value);
    buffer_format(xml, " %s=\"", name);
    display_markup(xml, buffer_text(&line), MARKUP_ONE_LINE);
    buffer_add_text(xml, "\"");
}

static void add_element(struct buffer *xml, const char *element, const char *text)
{
    buffer_format(xml, "   <%s>", element);
    display_markup(xml, text, MARKUP_CONTENT);
    buffer_format(xml, "</%s>\n", element);
}

static void add_properties(struct buffer *xml, const json_t *result, const char *why)
{
    static const char *const keys[] = { "status", "host", "device", "driver" };
    buffer_add_text(xml, "   <properties>");
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (!*event_text(result, keys[i]))
            continue;
        buffer_format(xml, "<property name=\"%s\"", keys[i]);
        add_attribute(xml, "value", event_text(result, keys[i]));
        buffer_add_text(xml, "/>");
    }
    if (why) {
        buffer_add_text(xml, "<property name=\"why\"");
        auto_free char *first_line = xstrndup(why, strcspn(why, "\n"));
        add_attribute(xml, "value", first_line);
        buffer_add_text(xml, "/>");
    }
    buffer_add_text(xml, "</properties>\n");
}

static void open_mark(struct buffer *xml, const char *element, const json_t *attempt)
{
    const char *status = status_name(event_status(attempt));
    auto_free char *cause = event_cause(attempt), *place = event_place(attempt);
    auto_free char *message = xformat("%s%s%s%s%.*s", status, *place ? " on " : "", place,
                                      *cause ? ": " : "", (int)strcspn(cause, "\n"), cause);
    buffer_format(xml, "   <%s type=\"%s\"", element, status);
    add_attribute(xml, "message", message);
    buffer_add_text(xml, ">");
}

static void add_marks(struct junit *junit, const json_t *result, const char *why, size_t log_bytes)
{
    const struct run *run = junit->overview->run;
    const char *element = element_of(result);
    auto_buffer struct buffer body = { 0 };
    if (element) {
        if (why)
            display_quoted(&body, "why: ", why);
        describe_attempts(run, result, string_is(element, "skipped") ? 0 : log_bytes, &body);
        open_mark(&junit->xml, element, result);
        display_markup(&junit->xml, buffer_text(&body), MARKUP_CONTENT);
        buffer_format(&junit->xml, "</%s>\n", element);
        return;
    }
    const json_t *attempt;
    for (size_t i = 0; (attempt = event_attempt(result, i)) != result; i++) {
        if (!status_is_failure(event_status(attempt)))
            continue;
        describe_attempt(run, attempt, log_bytes, &body);
        open_mark(&junit->xml, "flakyFailure", attempt);
        add_element(&junit->xml, "stackTrace", buffer_text(&body));
        buffer_add_text(&junit->xml, "   </flakyFailure>\n");
        buffer_clear(&body);
    }
}

static void add_stream(struct junit *junit, const json_t *result, const char *stream,
                       const char *element, size_t log_bytes)
{
    auto_buffer struct buffer text = { 0 };
    if (log_bytes && describe_log(junit->overview->run, result, stream, log_bytes, &text))
        add_element(&junit->xml, element, buffer_text(&text));
}

/* CI systems group cases by class. The folder in a test's name is the nearest thing to one. */
static char *class_of(const char *test)
{
    test += strspn(test, "./");
    const char *slash = memrchr(test, '/', strcspn(test, " :"));
    return slash ? xstrndup(test, (size_t)(slash - test)) : xstrdup("rrun");
}

static void add_case(void *context, const json_t *result)
{
    struct junit *junit = context;
    struct buffer *xml = &junit->xml;
    auto_free char *title = event_title(result), *class = class_of(event_text(result, "test"));
    buffer_add_text(xml, "  <testcase");
    add_attribute(xml, "classname", class);
    add_attribute(xml, "name", title);
    buffer_format(xml, " time=\"%.3f\">\n", (double)event_duration_ms(result) / 1e3);
    auto_free char *why = explanations_find(&junit->overview->explanations, result);
    add_properties(xml, result, why);

    bool matters = status_needs_a_look(event_status(result));
    size_t *spent = matters ? &junit->failure_bytes : &junit->other_bytes, before = xml->size;
    size_t log_bytes = matters ? FAILURE_LOG_BYTES : OTHER_LOG_BYTES;
    if (*spent > (matters ? FAILURES_TOTAL_BYTES : OTHERS_TOTAL_BYTES))
        log_bytes = 0;
    add_marks(junit, result, why, log_bytes);
    add_stream(junit, result, "stdout", "system-out", log_bytes);
    add_stream(junit, result, "stderr", "system-err", log_bytes);
    *spent += xml->size - before;
    buffer_add_text(xml, "  </testcase>\n");
    outlet_take(junit->outlet, xml);
}

static void open_suite(const struct overview *overview, const char *element, struct buffer *xml)
{
    const size_t *counts = overview->counts;
    size_t unended = overview->lacks_results,
           failures = overview->failures - counts[STATUS_NOT_RUN],
           errors = counts[STATUS_NOT_RUN] + counts[STATUS_LOST] + unended,
           skipped = counts[STATUS_SKIP] + counts[STATUS_XFAIL];
    buffer_format(xml, "<%s", element);
    add_attribute(xml, "name", overview->title);
    buffer_format(xml,
                  " tests=\"%zu\" failures=\"%zu\" errors=\"%zu\" skipped=\"%zu\" time=\"%.3f\""
                  " timestamp=\"%s\">\n",
                  overview->total + unended, failures, errors, skipped,
                  overview->ended - overview->started, timestamp_of(overview->started).text);
}

void junit_write(const struct overview *overview, struct outlet *outlet)
{
    struct junit junit = { .overview = overview, .outlet = outlet };
    buffer_add_text(&junit.xml, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    open_suite(overview, "testsuites", &junit.xml);
    open_suite(overview, "testsuite", &junit.xml);
    overview_each(overview, true, add_case, &junit);
    if (overview->lacks_results)
        buffer_add_text(&junit.xml,
                        "  <testcase classname=\"rrun\" name=\"the rest of the run\" time=\"0\">\n"
                        "   <error type=\"lost\" message=\"results are missing\"/>\n"
                        "  </testcase>\n");
    auto_free char *notices = strings_join(&overview->notices, "\n");
    if (*notices)
        add_element(&junit.xml, "system-err", notices);
    buffer_add_text(&junit.xml, "</testsuite>\n</testsuites>\n");
    outlet_take(outlet, &junit.xml);
    buffer_clear(&junit.xml);
}
