/* rrun report: the reports of a past run. */
#include "controller/cli/call.h"

#include "controller/results/answer.h"

#include <unistd.h>

struct report_options {
    bool github, check;
};

#define AT(field) offsetof(struct report_options, field)
static const struct setting settings[] = {
    { "github", 0, SETTING_SWITCH, AT(github), NULL,
      "Print GitHub annotations, and add to the step's summary" },
    { "check", 0, SETTING_SWITCH, AT(check), NULL,
      "Exit as a suite does: 1 if a test failed, 125 if one has no verdict" },
    { 0 },
};

static void copy_event(void *answer, const json_t *event)
{
    answer_add_event(answer, event);
}

static void ignore_event(void *context, const json_t *event)
{
    (void)context, (void)event;
}

static int write_all(struct answer *answer, const struct overview *overview, bool github,
                     struct error *err)
{
    reports_write(&answer->reports, overview);
    if (answer->reports.json.name && run_read(overview->run, NULL, copy_event, answer, err) < 0)
        return COMMAND_FAILED;
    if (github) {
        if (!answer->screen.name)
            outlet_open_standard(&answer->screen, STDERR_FILENO);
        github_write(overview, &answer->screen);
    }
    return 0;
}

static int run(const struct call *call, struct error *err)
{
    const struct report_options *own = call->own;
    const struct results_options *paths = &call->options.results;
    if (call->operands.count + call_typed(call, "run") > 1)
        return misused(err, "report takes one run\ncalls with the same --run NAME make one run");
    if (!paths->json && !paths->junit && !paths->html && !own->github && !own->check)
        return misused(err, "name a report: --html FILE, --junit FILE, --json FILE or --github\n"
                            "'rrun show' prints a run's summary");

    auto_run struct run found = { 0 };
    auto_overview struct overview overview = { 0 };
    const char *which = call->operands.count ? call->operands.items[0] : paths->run_name;
    if (run_find(&found, call->state_dir, which, err) < 0)
        return COMMAND_MISUSED;
    /* A copy of the events needs no overview, only to know that it can read them all. */
    bool only_copies = !paths->junit && !paths->html && !own->github && !own->check;
    overview.run = &found;
    if ((only_copies ? run_read_others(&found, ignore_event, NULL, err)
                     : overview_read(&overview, &found, err)) < 0)
        return COMMAND_FAILED;
    struct answer answer;
    if (answer_open(&answer, paths, err) < 0)
        return COMMAND_MISUSED;
    if (answer_close(&answer, write_all(&answer, &overview, own->github, err), err) < 0)
        return COMMAND_FAILED;
    return own->check ? overview_exit_code(&overview) : 0;
}

const struct command command_report = {
    .name = "report",
    .usage = "[OPTIONS] [RUN]",
    .summary = "Write the reports of a past run",
    .details =
        "RUN is a name, an id from 'rrun runs', or a run's folder. By default it is the one\n"
        "that --run names, or else the newest.",
    .topic = TOPIC_HISTORY,
    .groups = FOR_JSON | FOR_REPORT_FILES | FOR_PAST_RUN,
    .settings = settings,
    .settings_size = sizeof(struct report_options),
    .run = run,
};
