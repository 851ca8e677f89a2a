/* The HTML report: page.html and page.js in one file, with the run as JSON for page.js to draw. */
#include "controller/results/formats/describe.h"
#include "controller/results/formats/display.h"
#include "controller/results/formats/formats.h"
#include "controller/results/formats/frame.h"

#include <stdlib.h>

extern const char embedded_page_html[], embedded_page_js[];

/* Past these totals a log is only named, and what a test ran on is left to `rrun show`. */
enum {
    LOG_BYTES = 32 * 1024,
    LOGS_TOTAL_BYTES = 16 * 1024 * 1024,
    SETUPS_MAX = 200
};

struct html {
    const struct overview *overview;
    struct outlet *outlet;
    struct buffer page;
    size_t count, log_bytes;
    json_t *setups; /* by id; null until the text is found */
};

static void add_json(struct html *html, const json_t *value)
{
    auto_buffer struct buffer json = { 0 };
    event_dump(value, &json);
    display_json(&html->page, buffer_text(&json));
}

static void copy_fields(json_t *to, const json_t *from, const char *const *keys)
{
    for (; *keys; keys++) {
        json_t *value = json_object_get(from, *keys);
        if (value && !json_is_null(value))
            json_object_set(to, *keys, value);
    }
}

static void add_log(struct html *html, const json_t *attempt, const char *stream, json_t *item)
{
    auto_buffer struct buffer text = { 0 };
    auto_free char *path = run_log_path(html->overview->run, attempt, stream);
    if (html->log_bytes < LOGS_TOTAL_BYTES)
        describe_log(html->overview->run, attempt, stream, LOG_BYTES, &text);
    else if (path)
        display_inline(&text, "[this report is full; see %s]", path);
    html->log_bytes += text.size;
    if (text.size)
        event_set_text(item, stream, text.data);
}

static void add_details(struct html *html, const json_t *attempt, json_t *item)
{
    static const char *const keys[] = { "notes", "repro", "crash", "setup", NULL };
    copy_fields(item, attempt, keys);
    if (html->log_bytes < LOGS_TOTAL_BYTES && *event_text(attempt, "evidence")) {
        auto_free char *evidence = describe_evidence(html->overview->run, attempt);
        event_set_text(item, "evidence", evidence);
        html->log_bytes += strlen(evidence);
    }
    add_log(html, attempt, "stdout", item);
    add_log(html, attempt, "stderr", item);
    if (json_object_size(html->setups) < SETUPS_MAX && *event_text(attempt, "setup"))
        json_object_set_new(html->setups, event_text(attempt, "setup"), json_null());
}

static json_t *attempt_item(struct html *html, const json_t *attempt, bool with_details)
{
    static const char *const keys[] = { "host", "device", "model", "driver", "duration_s", NULL };
    json_t *item = json_object();
    event_set_text(item, "status", status_name(event_status(attempt)));
    copy_fields(item, attempt, keys);
    double start_s = event_number(attempt, "started") - html->overview->started;
    auto_free char *rounded = xformat("%.3f", LARGER(start_s, 0)), *cause = event_cause(attempt);
    json_object_set_new(item, "start_s", json_real(strtod(rounded, NULL)));
    if (*cause)
        event_set_text(item, "cause", cause);
    if (with_details)
        add_details(html, attempt, item);
    return item;
}

static void add_result(void *context, const json_t *result)
{
    static const char *const keys[] = { "test", "cell", "vary", "repeat", "labels", NULL };
    struct html *html = context;
    const json_t *earlier = json_object_get(result, "earlier");
    json_auto_t *item = attempt_item(html, result, status_needs_a_look(event_status(result)));
    copy_fields(item, result, keys);
    auto_free char *why = explanations_find(&html->overview->explanations, result);
    if (why)
        event_set_text(item, "why", why);
    if (earlier) {
        json_t *items = json_array();
        for (size_t i = 0; i < json_array_size(earlier); i++)
            json_array_append_new(items, attempt_item(html, json_array_get(earlier, i), true));
        json_object_set_new(item, "earlier", items);
    }
    buffer_add_text(&html->page, html->count++ ? ",\n" : "\n");
    add_json(html, item);
    outlet_take(html->outlet, &html->page);
}

static void find_setup(void *context, const json_t *event)
{
    json_t *setups = context;
    if (event_is(event, "setup") && json_object_get(setups, event_text(event, "id")))
        event_set_text(setups, event_text(event, "id"), event_text(event, "fingerprint"));
}

static void add_data(struct html *html)
{
    const struct overview *overview = html->overview;
    buffer_add_text(&html->page, "{\"results\":[");
    overview_each(overview, true, add_result, html);
    struct error ignored;
    (void)run_read_others(overview->run, find_setup, html->setups, &ignored);

    json_auto_t *run = json_object();
    event_set_text(run, "id", overview->run->id);
    event_set_text(run, "title", *overview->title ? overview->title : overview->run->id);
    event_set_text(run, "commit", overview->commit);
    event_set_text(run, "verdict", overview_word(overview));
    event_set_text(run, "started", timestamp_of(overview->started).text);
    event_set_seconds(run, "duration_s", overview_duration_ms(overview));
    json_object_set_new(run, "notices", event_strings(&overview->notices));
    json_object_set(run, "setups", html->setups);
    buffer_add_text(&html->page, "],\n\"run\":");
    add_json(html, run);
    buffer_add_text(&html->page, "}");
}

void html_write(const struct overview *overview, struct outlet *outlet)
{
    struct html html = { .overview = overview, .outlet = outlet, .setups = json_object() };
    auto_free char *verdict = overview_verdict(overview);
    page_frame_begin(&html.page, "", embedded_page_html, verdict);
    add_data(&html);
    page_frame_end(&html.page, (const char *[]){ embedded_page_js, NULL });
    outlet_take(outlet, &html.page);
    buffer_clear(&html.page);
    json_decref(html.setups);
}
