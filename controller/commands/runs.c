/* rrun runs: the stored runs, or the failure rates in the history. */
#include "controller/call.h"

#include "base/units.h"
#include "controller/results/answer.h"
#include "controller/results/formats/display.h"

#include <stdlib.h>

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

static void add_run(struct answer *answer, const struct overview *overview, int id_width)
{
    double seconds = overview->ended - overview->started;
    auto_free char *counts = overview_counts(overview);
    display_line(&answer->text, "%-*s  %-19s  %11s  %-11s  %s (%s)", id_width, overview->run->id,
                 timestamp_of(overview->started).text,
                 units_show_time((uint64_t)(seconds * 1e3)).text, overview_word(overview),
                 overview->title, counts);

    json_auto_t *record = record_new("run");
    record_set(record, "run", overview->run->id);
    record_set(record, "folder", overview->run->folder);
    record_set(record, "title", overview->title);
    record_set(record, "verdict", overview_word(overview));
    json_object_set_new(record, "started", json_real(overview->started));
    json_object_set_new(record, "duration_s", json_real(seconds));
    json_object_set_new(record, "counts", record_counts(overview->counts));
    answer_add_record(answer, record);
}

static void list_runs(struct answer *answer, const char *state_folder, size_t count)
{
    auto_strings struct strings ids = { 0 };
    runs_list(state_folder, &ids);
    count = SMALLER(count, ids.count);
    int id_width = (int)strlen("RUN");
    for (size_t i = 0; i < count; i++)
        id_width = LARGER(id_width, (int)strlen(ids.items[i]));
    if (count)
        display_line(&answer->text, "%-*s  %-19s  %11s  %-11s  %s", id_width, "RUN",
                     "STARTED (UTC)", "TOOK", "VERDICT", "WHAT");
    else
        display_line(&answer->text, "No run is stored yet.");

    for (size_t i = 0; i < count; i++) {
        auto_run struct run run = { 0 };
        auto_overview struct overview overview = { 0 };
        struct error err;
        if (run_find(&run, state_folder, ids.items[i], &err) < 0 ||
            overview_read(&overview, &run, &err) < 0)
            say("%s", err.text);
        else
            add_run(answer, &overview, id_width);
    }
    if (count < ids.count)
        display_line(&answer->text, "%zu older runs are not listed; -n N lists more.",
                     ids.count - count);
}

static int list_rates(struct answer *answer, const struct call *call, struct error *err)
{
    struct history *history = history_new(call->options.results.history, call->state_dir);
    int count = answer_add_rates(answer, history, NULL, err);
    history_free(history);
    if (count == 0)
        display_line(&answer->text, "The history knows of no test that failed.");
    return count < 0 ? COMMAND_FAILED : 0;
}

static int run(struct call *call, struct error *err)
{
    const struct runs_options *own = call->own;
    struct answer answer;
    if (call->operands.count) {
        error_format(err, 0, "runs takes no operand\n`rrun show RUN` shows one run");
        return COMMAND_MISUSED;
    }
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
