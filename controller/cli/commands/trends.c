/* rrun trends: what has changed over past runs. */
#include "controller/cli/call.h"

#include "controller/results/trends/trends.h"

#include <unistd.h>

#define USUAL_SPAN_MS (30 * UINT64_C(86400000))
enum {
    USUAL_COUNT = 20
};

struct trends_options {
    uint64_t since_ms;
    int64_t count;
    char *html;
};

#define OWN(field) offsetof(struct trends_options, field)
static const struct setting settings[] = {
    { "since", 0, SETTING_TIME, OWN(since_ms), "TIME", "How far back to look (30d)" },
    { "count", 'n', SETTING_NUMBER, OWN(count), "N", "How many of each kind to list (20)", 0, 1,
      INT32_MAX },
    { "html", 0, SETTING_TEXT, OWN(html), "FILE", "Write a page with plots over time" },
    { 0 },
};

static int run(const struct call *call, struct error *err)
{
    const struct trends_options *own = call->own;
    const char *path = call->options.results.history;
    if (path && access(path, F_OK) < 0) {
        error_format(err, errno, "cannot read the history in %s", path);
        return COMMAND_MISUSED;
    }
    struct results_options reports = { .json = call->options.results.json, .html = own->html };
    struct answer answer;
    if (answer_open(&answer, &reports, err) < 0)
        return COMMAND_MISUSED;
    struct trends_settings wanted = { call_typed(call, "since") ? own->since_ms : USUAL_SPAN_MS,
                                      own->count ? (size_t)own->count : USUAL_COUNT,
                                      &call->operands };
    struct history *history = history_new(path, call->state_dir);
    int status = trends_answer(&answer, history, &wanted, err);
    history_free(history);
    return answer_close(&answer, status, err);
}

const struct command command_trends = {
    .name = "trends",
    .usage = "[OPTIONS] [TEST...]",
    .summary = "Show which tests are broken, flaky or slower, and which hosts are slow",
    .details = "TEST is a name or a glob. Exits with 0, whatever it finds.",
    .topic = TOPIC_HISTORY,
    .groups = FOR_JSON | FOR_HISTORY,
    .settings = settings,
    .settings_size = sizeof(struct trends_options),
    .run = run,
};
