/* rrun runs: the stored runs, or the failure rates in the history. */
#include "base/log.h"
#include "controller/cli/call.h"

#include "base/table.h"
#include "base/units.h"
#include "controller/results/answer.h"
#include "controller/results/formats/display.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    USUAL_COUNT = 20
};

struct runs_options {
    int64_t count;
    bool rates;
};

static const struct setting settings[] = {
    { "count", 'n', SETTING_NUMBER, offsetof(struct runs_options, count), "N",
      "How many runs to list (20)", 0, 1, INT32_MAX },
    { "rates", 0, SETTING_SWITCH, offsetof(struct runs_options, rates), NULL,
      "Instead, list each test that has failed, with its failure rate on each host" },
    { 0 },
};

static void add_run(struct answer *answer, const struct overview *overview, struct table *table)
{
    auto_free char *counts = overview_counts(overview),
                   *what = xformat("%s (%s)", overview->title, counts);
    const char *whole = overview->commit ? overview->commit : "-";
    auto_free char *commit = xstrndup(whole, (size_t)display_commit_size(whole));
    table_row(table, overview->run->id, timestamp_of(overview->started).text,
              units_show_time(overview_duration_ms(overview)).text, overview_word(overview), commit,
              what);

    json_auto_t *event = event_create("run");
    event_set_text(event, "run", overview->run->id);
    event_set_text(event, "folder", overview->run->folder);
    event_set_text(event, "title", overview->title);
    event_set_text(event, "commit", overview->commit);
    event_set_text(event, "verdict", overview_name(overview));
    json_object_set_new(event, "started", json_real(overview->started));
    event_set_seconds(event, "duration_s", overview_duration_ms(overview));
    json_object_set_new(event, "counts", event_counts(overview->counts));
    answer_add_event(answer, event);
}

static void list_runs(struct answer *answer, const char *state_folder, size_t count)
{
    auto_strings struct strings ids = { 0 };
    runs_list(state_folder, &ids);
    if (!ids.count) {
        display_line(&answer->text, "No run is stored in %s yet.", state_folder);
        return;
    }
    struct table table = { 0 };
    table_row(&table, "RUN", "STARTED (UTC)", "TOOK", "VERDICT", "COMMIT", "WHAT");
    for (size_t i = 0; i < SMALLER(count, ids.count); i++) {
        auto_run struct run run = { 0 };
        auto_overview struct overview overview = { 0 };
        struct error err;
        if (run_find(&run, state_folder, ids.items[i], &err) < 0 ||
            overview_read(&overview, &run, &err) < 0)
            say("%s", err.text);
        else
            add_run(answer, &overview, &table);
    }
    auto_buffer struct buffer text = { 0 };
    table_finish(&table, &text);
    display_text(&answer->text, text.data, text.size);
    if (count < ids.count)
        display_line(&answer->text, "And %s; -n N lists more.",
                     units_show_count(ids.count - count, "older run").text);
}

static int list_rates(struct answer *answer, const struct call *call, struct error *err)
{
    const char *path = call->options.results.history;
    if (path && access(path, F_OK) < 0) {
        error_format(err, errno, "cannot read the history in %s", path);
        return COMMAND_MISUSED;
    }
    struct history *history = history_new(path, call->state_dir);
    int count = answer_add_rates(answer, history, NULL, err);
    history_free(history);
    if (count == 0)
        display_line(&answer->text, "The history knows of no test that failed.");
    return count < 0 ? COMMAND_FAILED : 0;
}

static int run(const struct call *call, struct error *err)
{
    const struct runs_options *own = call->own;
    struct answer answer;
    if (call->operands.count)
        return misused(err, "runs takes no operand\n'rrun show RUN' shows one run");
    if (answer_open(&answer, &call->options.results, err) < 0)
        return COMMAND_MISUSED;
    if (own->rates)
        return answer_close(&answer, list_rates(&answer, call, err), err);
    list_runs(&answer, call->state_dir, own->count ? (size_t)own->count : USUAL_COUNT);
    return answer_close(&answer, 0, err);
}

const struct command command_runs = {
    .name = "runs",
    .usage = "[OPTIONS]",
    .summary = "List past runs, newest first",
    .topic = TOPIC_HISTORY,
    .groups = FOR_JSON | FOR_HISTORY,
    .settings = settings,
    .settings_size = sizeof(struct runs_options),
    .run = run,
};
