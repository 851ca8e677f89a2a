/* rrun show: a past run's summary, or all that is known of one test or job. */
#include "base/log.h"
#include "controller/cli/call.h"

#include "base/units.h"
#include "controller/cli/records.h"
#include "controller/results/answer.h"
#include "controller/results/console.h"
#include "controller/results/formats/describe.h"
#include "controller/results/formats/display.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    LOG_BYTES = 64 * 1024,
    USUAL_MAX = 20 /* results in full, and tests with their rates, unless -v is given */
};

struct show {
    const struct call *call;
    struct run run;
    const char *wanted; /* a test's name, a glob or a job */
    bool is_glob;
    struct answer answer;
    size_t matches;
    json_t *tests;  /* a set: those whose rates follow */
    json_t *setups; /* events by id */
};

static bool matches(const struct show *show, const json_t *event)
{
    if (!event_is(event, "result"))
        return false;
    const char *test = event_text(event, "test");
    if (show->is_glob)
        return fnmatch(show->wanted, test, 0) == 0;
    auto_free char *title = event_title(event);
    bool found = string_is(show->wanted, test) || string_is(show->wanted, title);
    for (size_t i = 0; !found && event_attempt(event, i); i++) {
        const char *job = event_text(event_attempt(event, i), "job");
        const char *rest = *job ? string_after(show->wanted, job) : NULL;
        found = rest && (!*rest || *rest == '@');
    }
    return found;
}

static void count_match(void *context, const json_t *event)
{
    struct show *show = context;
    if (!matches(show, event))
        return;
    show->matches++;
    for (size_t i = 0; event_attempt(event, i); i++)
        json_object_set_new(show->setups, event_text(event_attempt(event, i), "setup"),
                            json_null());
}

/* Names hold brackets and stars too, so one is taken as a glob only if no test has it. */
static int search_run(struct show *show, struct error *err)
{
    show->is_glob = false;
    if (run_read(&show->run, NULL, count_match, show, err) < 0)
        return -1;
    if (show->matches || !strpbrk(show->wanted, "*?["))
        return 0;
    show->is_glob = true;
    return run_read(&show->run, NULL, count_match, show, err);
}

static void search_newest_first(struct show *show)
{
    auto_strings struct strings ids = { 0 };
    runs_list(show->call->state_dir, &ids);
    for (size_t i = 0; i < ids.count && !show->matches; i++) {
        struct error err;
        run_clear(&show->run);
        if (run_find(&show->run, show->call->state_dir, ids.items[i], &err) < 0 ||
            search_run(show, &err) < 0)
            say("%s", err.text);
    }
}

static void remember_test(struct show *show, const json_t *result)
{
    if (json_object_size(show->tests) < USUAL_MAX || show->call->options.verbose)
        json_object_set_new(show->tests, event_text(result, "test"), json_null());
}

static void add_fingerprints(struct show *show, const json_t *result)
{
    const char *previous = "";
    for (size_t i = 0; event_attempt(result, i); i++) {
        const char *id = event_text(event_attempt(result, i), "setup");
        const char *text = event_text(json_object_get(show->setups, id), "fingerprint");
        if (*text && !string_is(id, previous)) {
            if (event_attempt(result, 1))
                display_line(&show->answer.text, "  attempt %zu ran on:", i + 1);
            else
                display_line(&show->answer.text, "  it ran on:");
            display_quoted(&show->answer.text, "  > ", text);
        }
        previous = id;
    }
}

/* A setup comes before the results that name it. */
static void add_match(void *context, const json_t *event)
{
    struct show *show = context;
    if (event_is(event, "setup") &&
        json_is_null(json_object_get(show->setups, event_text(event, "id")))) {
        json_object_set_new(show->setups, event_text(event, "id"), json_deep_copy(event));
        answer_add_event(&show->answer, event);
    }
    if (!matches(show, event))
        return;
    struct buffer *text = &show->answer.text;
    bool in_full = show->matches <= USUAL_MAX || show->call->options.verbose;
    buffer_add_text(text, in_full ? "\n--- " : "");
    summary_add_label(event_status(event), console_has_colour(STDOUT_FILENO), text);
    if (in_full) {
        auto_free char *title = event_title(event);
        display_line(text, "%s", title);
        describe_attempts(&show->run, event, LOG_BYTES, text);
        add_fingerprints(show, event);
    } else {
        describe_briefly(event, text);
        buffer_add_text(text, "\n");
    }
    remember_test(show, event);
    answer_add_event(&show->answer, event);
}

static void add_failure(void *context, const json_t *event)
{
    struct show *show = context;
    if (event_is(event, "result") && status_had_failure(event_status(event)))
        remember_test(show, event);
    answer_add_event(&show->answer, event);
}

static void add_rates(struct show *show)
{
    struct history *history =
        history_new(show->call->options.results.history, show->call->state_dir);
    const char *test;
    json_t *unused;
    if (json_object_size(show->tests))
        buffer_add_text(&show->answer.text, "\n");
    json_object_foreach(show->tests, test, unused) {
        struct error err;
        if (answer_add_rates(&show->answer, history, test, &err) < 0)
            say("%s", err.text);
    }
    history_free(history);
}

static int show_run(struct show *show, struct error *err)
{
    auto_overview struct overview overview = { 0 };
    if (overview_read(&overview, &show->run, err) < 0)
        return COMMAND_FAILED;
    display_line(&show->answer.text, "Run %s%s%s, started %s UTC: %s", show->run.id,
                 overview.commit ? " of " : "", overview.commit ? overview.commit : "",
                 timestamp_of(overview.started).text, overview.title);
    answer_flush(&show->answer);
    struct summary_style style = { console_has_colour(STDOUT_FILENO), show->call->options.verbose };
    summary_write(&overview, style, &show->answer.screen);
    size_t passes = 0;
    return run_read(&show->run, show->answer.reports.json.name ? NULL : &passes, add_failure, show,
                    err);
}

static int show_tests(struct show *show, struct error *err)
{
    display_line(&show->answer.text, "Run %s: %s", show->run.id,
                 units_show_count(show->matches, "result").text);
    return run_read(&show->run, NULL, add_match, show, err);
}

static int search_named_run(struct show *show, const char *which, struct error *err)
{
    if (run_find(&show->run, show->call->state_dir, which, err) < 0)
        return COMMAND_MISUSED;
    if (show->wanted && search_run(show, err) < 0)
        return COMMAND_FAILED;
    if (!show->wanted || show->matches)
        return 0;
    return misused(err, "run %s has no test or job '%s'", show->run.id, show->wanted);
}

/* Settles which run, and which of its results if not all. */
static int find(struct show *show, struct error *err)
{
    const struct call *call = show->call;
    const char *const *operands = strings_list(&call->operands);
    const char *named = call->options.results.run_name;
    if (call->operands.count == 2)
        named = *operands++;
    else if (*operands && !call_typed(call, "run") &&
             run_find(&show->run, call->state_dir, *operands, err) == 0)
        return 0;
    show->wanted = *operands;
    if (named || !show->wanted)
        return search_named_run(show, named, err);
    search_newest_first(show);
    if (show->matches)
        return 0;
    return misused(err,
                   "no stored run, test or job is called '%s'\n"
                   "'rrun runs' lists the runs; a glob such as '*%s*' matches part of a name",
                   show->wanted, show->wanted);
}

static int show_found(struct show *show, struct error *err)
{
    if (answer_open(&show->answer, &show->call->options.results, err) < 0)
        return COMMAND_MISUSED;
    int status = show->wanted ? show_tests(show, err) : show_run(show, err);
    add_rates(show);
    return answer_close(&show->answer, status, err);
}

static int show_record(const struct call *call, struct error *err)
{
    auto_recorded struct recorded job = { 0 };
    const char *text = call->operands.items[0];
    if (call_open_job(call, text, &job, err) < 0) {
        if (!call_names_hosts(call) && !strchr(text, '@'))
            error_append(err,
                         "no stored run has the job; if it ran elsewhere, name its runner with -H");
        return err->code == ENOENT ? COMMAND_MISUSED : COMMAND_FAILED;
    }
    auto_buffer struct buffer lines = { 0 }, shown = { 0 };
    recorded_render(&job, &lines);
    display_text(&shown, lines.data, lines.size);
    fputs(buffer_text(&shown), stdout);
    return 0;
}

static bool may_ask_runner(const struct call *call)
{
    return call->operands.count == 1 && recorded_is_job(call->operands.items[0]) &&
           !call_typed(call, "run") && !call->options.results.json;
}

static int check_usage(const struct call *call, struct error *err)
{
    if (call->operands.count + call_typed(call, "run") > 2)
        return error_set(err, 0,
                         "show takes a run and a test at most\nput a name with blanks in quotes");
    if (call_names_hosts(call) && !may_ask_runner(call))
        return error_set(err, 0,
                         "a host is asked only for a JOB, with no run and no --json\nruns are "
                         "stored on the machine that started them");
    return 0;
}

static int run(const struct call *call, struct error *err)
{
    if (check_usage(call, err) < 0)
        return COMMAND_MISUSED;
    if (call_names_hosts(call))
        return show_record(call, err);
    json_auto_t *tests = json_object(), *setups = json_object();
    struct show show = { .call = call, .tests = tests, .setups = setups };
    int status = find(&show, err);
    if (status == 0)
        status = show_found(&show, err);
    else if (may_ask_runner(call))
        status = show_record(call, err);
    run_clear(&show.run);
    return status;
}

const struct command command_show = {
    .name = "show",
    .usage = "[OPTIONS] [RUN] [TEST]\n[-H HOST] JOB",
    .summary = "Show a past run, or a test's output, failure rates and what it ran on",
    .details =
        "RUN is a name, an id from 'rrun runs', or a run's folder. TEST is a name, a glob or\n"
        "a job. Without a RUN it is the newest run, or the newest that has the TEST. For a JOB\n"
        "that no stored run has, or with -H, it shows the runner's record. -v leaves nothing out.",
    .topic = TOPIC_HISTORY,
    .groups = FOR_HOSTS | FOR_JSON | FOR_HISTORY | FOR_PAST_RUN,
    .run = run,
};
