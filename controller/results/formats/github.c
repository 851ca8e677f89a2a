/* GitHub Actions: annotations, which are commands in the step's log, and the step's summary. The
 * summary is Markdown. Whatever a test said stands in HTML blocks without a line end, inside which
 * Markdown means nothing. */
#include "base/log.h"
#include "controller/results/formats/describe.h"
#include "controller/results/formats/display.h"
#include "controller/results/formats/formats.h"

#include <stdlib.h>

/* GitHub shows ten annotations of each level for a step, and no summary over 1 MiB. */
enum {
    ANNOTATIONS_MAX = 10,
    ANNOTATION_LOG_BYTES = 1024,
    SUMMARY_MAX_BYTES = 256 * 1024,
    SUMMARY_LOG_BYTES = 4 * 1024,
    SUMMARY_ITEM_MAX_BYTES = 32 * 1024
};

struct github {
    const struct overview *overview;
    struct buffer commands, summary;
    size_t errors, warnings, left_out;
};

static void add_escaped(struct buffer *out, const char *text, const char *special)
{
    auto_buffer struct buffer plain = { 0 };
    display_text(&plain, text, strlen(text));
    for (text = buffer_text(&plain); *text; text++)
        buffer_format(out, strchr(special, *text) ? "%%%02X" : "%c", (uint8_t)*text);
}

static void annotate(struct github *github, bool is_error, const char *title, const char *message)
{
    size_t *count = is_error ? &github->errors : &github->warnings;
    if ((*count)++ >= ANNOTATIONS_MAX)
        return;
    buffer_format(&github->commands, "::%s title=", is_error ? "error" : "warning");
    add_escaped(&github->commands, title, "%\n:,");
    buffer_add_text(&github->commands, "::");
    add_escaped(&github->commands, message, "%\n");
    buffer_add_text(&github->commands, "\n");
}

static void add_block(struct github *github, const char *before, const char *text,
                      const char *after)
{
    auto_free char *cut = xstrndup(text, SUMMARY_ITEM_MAX_BYTES);
    buffer_add_text(&github->summary, before);
    display_markup(&github->summary, cut, MARKUP_ONE_LINE);
    buffer_add_text(&github->summary, after);
}

static void add_result(void *context, const json_t *result)
{
    struct github *github = context;
    enum status status = event_status(result);
    if (!status_had_failure(status))
        return;
    bool is_error = event_fails(result);
    auto_buffer struct buffer heading = { 0 }, details = { 0 };
    if ((is_error ? github->errors : github->warnings) < ANNOTATIONS_MAX) {
        auto_free char *name = event_title(result);
        auto_free char *title = xformat("%s %s", describe_status(status).text, name);
        auto_free char *why = explanations_find(&github->overview->explanations, result);
        if (why)
            display_quoted(&details, "why: ", why);
        describe_attempts(github->overview->run, result, ANNOTATION_LOG_BYTES, &details);
        annotate(github, is_error, title, buffer_text(&details));
        buffer_clear(&details);
    }
    if (github->summary.size > SUMMARY_MAX_BYTES) {
        github->left_out++;
        return;
    }
    describe_briefly(result, &heading);
    describe_attempts(github->overview->run, result, SUMMARY_LOG_BYTES, &details);
    buffer_format(&github->summary, "<details><summary><b>%s</b> ", describe_status(status).text);
    add_block(github, "<code>", buffer_text(&heading), "</code></summary>");
    add_block(github, "<pre>", buffer_text(&details), "</pre></details>\n\n");
}

static void add_overview(struct github *github)
{
    const struct overview *overview = github->overview;
    auto_free char *verdict = overview_verdict(overview);
    add_block(github, "<h3>", verdict, "</h3>\n\n");
    add_block(github, "<p><code>", overview->title, "</code></p>\n\n");
    if (overview_exit_code(overview) || overview_ran_nothing(overview))
        annotate(github, overview_exit_code(overview), "rrun", verdict);
    for (size_t i = 0; i < overview->notices.count; i++) {
        annotate(github, false, "rrun", overview->notices.items[i]);
        if (github->summary.size < SUMMARY_MAX_BYTES)
            add_block(github, "<blockquote><code>", overview->notices.items[i],
                      "</code></blockquote>\n\n");
    }
    auto_buffer struct buffer explanations = { 0 };
    explanations_add_text(&overview->explanations, &explanations);
    if (explanations.size)
        add_block(github, "<p><b>Why they failed</b></p><pre>", explanations.data, "</pre>\n\n");
    array_each(group, &overview->crashes) {
        if ((*group)->count < 2 || github->summary.size > SUMMARY_MAX_BYTES)
            break;
        buffer_format(&github->summary, "<p>%zu tests crashed alike: ", (*group)->count);
        add_block(github, "<code>", (*group)->signature, "</code></p>\n\n");
    }
}

void github_write(const struct overview *overview, struct outlet *log)
{
    struct github github = { .overview = overview };
    buffer_add_text(&github.summary, "\n");
    add_overview(&github);
    overview_each(overview, false, add_result, &github);
    if (github.left_out)
        buffer_format(&github.summary, "<p>%zu more are in the step's log.</p>\n", github.left_out);
    outlet_take(log, &github.commands);

    const char *path = getenv("GITHUB_STEP_SUMMARY");
    struct outlet file = { 0 };
    struct error err;
    int result = path && *path ? outlet_open(&file, path, true, &err) : 0;
    outlet_take(&file, &github.summary);
    if (result < 0 || outlet_close(&file, &err) < 0)
        say("%s", err.text);
    buffer_clear(&github.commands);
    buffer_clear(&github.summary);
}
