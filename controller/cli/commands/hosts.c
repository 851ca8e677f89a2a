/* rrun hosts: the state of each host and device. */
#include "controller/cli/lab.h"
#include "controller/lab/host_view.h"

#include <stdlib.h>
#include <unistd.h>

#define CLEAR_SCREEN "\033[H\033[J"
enum {
    CHECK_PATIENCE_MS = 3000,
    USUAL_INTERVAL_MS = 1000,
    LEAST_INTERVAL_MS = 20
};

struct hosts_options {
    bool watch, check;
    uint64_t interval_ms;
};

#define OWN(field) offsetof(struct hosts_options, field)
static const struct setting settings[] = {
    { "watch", 'w', SETTING_SWITCH, OWN(watch), NULL, "Keep watching, and show each change" },
    { "interval", 0, SETTING_TIME, OWN(interval_ms), "TIME", "How often to look; default: 1s" },
    { "check", 0, SETTING_SWITCH, OWN(check), NULL,
      "Exit with 1 if anything is drained or quarantined" },
    { 0 },
};

struct view {
    struct answer output;
    struct buffer shown;
    json_t *events; /* the last one of each host, by name */
    bool verbose;
};

/* Shows only what has changed since the last time. */
static bool show(struct survey *survey)
{
    struct view *view = survey->context;
    if (answer_is_unread(&view->output))
        return true;
    array_each(answer, &survey->answers) {
        json_t *event = host_view_event(answer);
        if (!json_equal(event, json_object_get(view->events, answer->name)))
            output_event(&view->output, json_incref(event));
        json_object_set_new_nocheck(view->events, answer->name, event);
    }
    auto_buffer struct buffer text = { 0 };
    bool redraws = survey->on_round && isatty(STDOUT_FILENO);
    buffer_add_text(&text, redraws ? CLEAR_SCREEN : "");
    host_view_table(survey, view->verbose, &text);
    buffer_add_text(&text, survey->on_round && !redraws ? "\n" : "");
    if (!string_is(text.data, view->shown.data))
        output_text(&view->output, &text);
    buffer_clear(&view->shown);
    buffer_add_text(&view->shown, text.data);
    return !view->output.screen.error && !view->output.reports.json.error;
}

static bool has_outage(const struct survey *survey)
{
    array_each(answer, &survey->answers)
        for (size_t i = 0; answer->reply && i < answer->reply->n_outages; i++)
            if (answer->reply->outages[i]->kind != RRUN__OUTAGE__KIND__RESERVED)
                return true;
    return false;
}

static int ask_hosts(const struct call *call, struct view *view, struct error *err)
{
    const struct hosts_options *own = call->own;
    auto_survey struct survey survey = {
        .request = RRUN__LAB_REQUEST__INIT,
        .is_pending = survey_is_checking,
        .patience_ms = CHECK_PATIENCE_MS,
        .on_round = own->watch ? show : NULL,
        .round_ms =
            own->interval_ms ? LARGER(own->interval_ms, LEAST_INTERVAL_MS) : USUAL_INTERVAL_MS,
        .context = view,
    };
    survey.request.action = RRUN__LAB_REQUEST__ACTION__STATUS;
    if (call_survey(call, &survey, err) < 0)
        return COMMAND_MISUSED;
    if (own->watch)
        return 0;
    show(&survey);
    int status = survey_report_trouble(&survey);
    return !status && own->check && has_outage(&survey) ? EXIT_DECLINED : status;
}

static int run(const struct call *call, struct error *err)
{
    const struct hosts_options *own = call->own;
    if (own->watch ? own->check : own->interval_ms != 0)
        return misused(err, "--interval goes only with --watch, and --check only without it");
    struct view view = { .verbose = call->options.verbose };
    if (call_refuse_operands(call, err) < 0 ||
        answer_open(&view.output, &call->options.results, err) < 0)
        return COMMAND_MISUSED;
    view.events = json_object();
    int status = ask_hosts(call, &view, err);
    json_decref(view.events);
    buffer_clear(&view.shown);
    return answer_close(&view.output, status, err);
}

const struct command command_hosts = {
    .name = "hosts",
    .summary = "Show the state of hosts and their devices",
    .details = "-v adds each agent's version, and the features.\n"
               "Exits with 0, and with 125 if a host gave no answer.",
    .topic = TOPIC_LAB,
    .groups = FOR_HOSTS | FOR_JSON,
    .settings = settings,
    .settings_size = sizeof(struct hosts_options),
    .run = run,
};
