/* A run from its start to its end. Its events go to the publisher; the summary and the reports are
 * made from the journal. */
#include "controller/results/results.h"

#include "base/clock.h"
#include "controller/model/exit_codes.h"
#include "controller/results/backlog.h"
#include "controller/results/commit.h"
#include "controller/results/publisher.h"
#include "controller/results/store/mask.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    DEFAULT_LOG_LIMIT_BYTES = 8 * 1024 * 1024
};

struct results {
    struct arena arena;
    struct results_setup setup;
    struct results_options options;
    struct reports reports;
    struct console console;
    struct history *history;
    struct journal journal;
    struct log_rules log_rules;
    struct publisher *publisher;
    char *commit; /* NULL if it is not known. The backlog owns it until the start is written */
    bool started, has_tests, failed;
    bool missing_from_named_run; /* the run of --run will lack this call's results */
    struct strings unfinished;
    bool unfinished_has_secret; /* then the list cannot be kept, and the last run stays unknown */
    bool is_entering_suite;     /* meanwhile the backlog owns `entering_error` */
    char *entering_error;
    bool was_behind;
    struct watch catch_up;
    loop_callback *on_caught_up;
    void *context;
};

bool results_are_behind(struct results *results)
{
    bool is_behind = results->is_entering_suite || publisher_is_full(results->publisher) ||
                     outlet_is_full(&results->console.outlet) ||
                     outlet_is_full(&results->console.errors) ||
                     outlet_is_full(&results->reports.json);
    results->was_behind |= is_behind;
    return is_behind;
}

void results_on_caught_up(struct results *results, loop_callback *callback, void *context)
{
    results->on_caught_up = callback;
    results->context = context;
}

static void catch_up(void *context)
{
    struct results *results = context;
    if (!results->was_behind || results_are_behind(results))
        return;
    results->was_behind = false;
    if (results->on_caught_up)
        results->on_caught_up(results->context);
}

static char *keep(struct results *results, const char *text)
{
    return text && *text ? arena_strdup(&results->arena, text) : NULL;
}

struct results *results_open(const struct results_setup *setup, struct error *err)
{
    struct results *results = xalloc(sizeof *results);
    const struct results_options *options = setup->options;
    results->options = *options;
    results->options.run_name = keep(results, options->run_name);
    results->options.commit = keep(results, options->commit);
    if (reports_open(&results->reports, &results->options, err) < 0) {
        arena_clear(&results->arena);
        free(results);
        return NULL;
    }
    results->setup = *setup;
    results->setup.folder = keep(results, setup->folder);
    results->setup.title = keep(results, setup->title);

    results->log_rules.limit_bytes =
        options->log_limit_bytes ? options->log_limit_bytes : DEFAULT_LOG_LIMIT_BYTES;
    if (setup->secrets)
        mask_add_secrets(&results->log_rules.secret_values, setup->secrets);
    auto_free char *suite =
        mask_text(&results->log_rules.secret_values, setup->suite ? setup->suite : setup->title);
    results->setup.suite = keep(results, suite);
    results->history = history_new(options->history, setup->folder);
    console_open(&results->console,
                 reports_use_stdout(&results->reports) ? STDERR_FILENO : STDOUT_FILENO, setup);
    results->log_rules.workers = workers_new(1);
    watch_init_timer(&results->catch_up, catch_up, results);
    results->console.outlet.on_room = results->console.errors.on_room =
        results->reports.json.on_room = &results->catch_up;
    results->publisher = publisher_new((struct publisher_setup){
        &results->console, &results->reports, &results->journal,
        setup->outside_rates ? NULL : results->history, &results->log_rules, &results->catch_up });
    return results;
}

int results_spare(const struct results *results, const struct strings *paths, struct error *err)
{
    array_each(path, paths)
        if (reports_spare(&results->reports, *path, err) < 0)
            return -1;
    return 0;
}

static json_t *timed_event(const char *kind)
{
    json_t *event = event_create(kind);
    event_set_seconds(event, "time", clock_wall_ms());
    return event;
}

static void ask_git(void *context)
{
    struct results *results = context;
    results->commit = commit_of_checkout();
}

static void write_start(void *context)
{
    struct results *results = context;
    const char *given = results->options.commit;
    if (!given && !results->commit)
        given = commit_of_ci_job();
    if (given)
        results->commit = xstrdup(given);
    json_t *event = timed_event("start");
    json_object_set_new(event, "format", json_integer(RUN_FORMAT));
    event_set_text(event, "version", RRUN_VERSION);
    event_set_text(event, "run", results->journal.run.id);
    event_set_text(event, "folder", results->journal.run.folder);
    event_set_text(event, "title", results->setup.title);
    event_set_text(event, "commit", results->commit);
    publisher_write(results->publisher, event);
}

static void open_run(struct results *results)
{
    results->started = true;
    struct error err;
    const char *name = results->options.run_name;
    bool is_stored = journal_open(&results->journal, results->setup.folder, name, &err) == 0;
    if (!is_stored && name) {
        results->missing_from_named_run = true;
        error_append(&err, "the run %s will lack these results, so this call ends with 125", name);
        publisher_say(results->publisher, err.text);
    } else if (!is_stored) {
        publisher_warn(results->publisher, err.text);
    }
    reports_begin(&results->reports);
}

/* Of the many calls that may share a run, only the first pays for starting git. Output waits for
 * its answer, but no test does, even if the loop has not begun. */
static void announce_run(struct results *results)
{
    if (!results->options.commit && results->journal.made_run && commit_has_checkout())
        work_submit(results->log_rules.workers, ask_git, write_start, results);
    else
        backlog_add(results->log_rules.workers, NULL, write_start, results);
}

static void start(struct results *results)
{
    if (results->started)
        return;
    open_run(results);
    announce_run(results);
}

/* Whether --rerun-failed can refer to this run. */
static bool is_suite(const struct results *results)
{
    return results->setup.console == CONSOLE_SUITE && !results->setup.outside_rates;
}

static void enter_suite(void *context)
{
    struct results *results = context;
    struct history_update update = { .suite = results->setup.suite };
    struct error err;
    if (history_add(results->history, &update, &err) < 0)
        results->entering_error = xstrdup(err.text);
}

static void on_suite_entered(void *context)
{
    struct results *results = context;
    if (results->entering_error)
        publisher_warn(results->publisher, results->entering_error);
    free(results->entering_error);
    results->is_entering_suite = false;
    watch_soon(&results->catch_up);
}

void results_set_total(struct results *results, size_t total)
{
    results->console.total = total;
    bool is_new = !results->started;
    if (is_new)
        open_run(results);
    /* If this run is killed, an earlier one that passed must not be taken for the last. Tests wait
     * for this, so it goes before git. */
    if (!results->has_tests && is_suite(results)) {
        results->has_tests = results->is_entering_suite = true;
        backlog_add(results->log_rules.workers, enter_suite, on_suite_entered, results);
    }
    if (is_new)
        announce_run(results);
}

void results_set_running(struct results *results, size_t running)
{
    results->console.running = running;
}

void results_set_activity(struct results *results, const char *text)
{
    free(results->console.activity);
    results->console.activity = text ? xstrdup(text) : NULL;
}

void results_say(struct results *results, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    publisher_add(results->publisher, (struct output_entry){ .said = xvformat(format, args) });
    va_end(args);
}

void results_notice(struct results *results, const char *kind, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    auto_free char *text = xvformat(format, args);
    va_end(args);
    start(results);
    json_t *event = timed_event("notice");
    event_set_text(event, "kind", kind);
    event_set_text(event, "text", text);
    char *said = results->setup.quiet ? NULL : xstrdup(text);
    publisher_add(results->publisher, (struct output_entry){ .said = said, .event = event });
}

void results_event(struct results *results, const char *kind, json_t *fields)
{
    start(results);
    json_t *event = event_create(kind);
    json_object_update_missing_new(event, fields);
    publisher_add(results->publisher, (struct output_entry){ .event = event });
}

void results_print(struct results *results, struct buffer *text)
{
    console_make_room(&results->console);
    outlet_take(&results->console.outlet, text);
}

int results_flush(struct results *results)
{
    workers_finish(results->log_rules.workers);
    outlet_flush(&results->console.outlet);
    return results->console.outlet.error == EPIPE ? 0 : results->console.outlet.error;
}

void results_recall(struct results *results, const char *test, bool with_cases)
{
    struct error err;
    workers_finish(results->log_rules.workers);
    if (history_recall(results->history, test, with_cases, &err) < 0)
        publisher_warn(results->publisher, err.text);
}

uint64_t results_expected_ms(struct results *results, const char *test)
{
    return history_duration_ms(results->history, test);
}

uint64_t results_expected_gpu_bytes(struct results *results, const char *test)
{
    return history_gpu_bytes(results->history, test);
}

void results_past(struct results *results, const char *test, json_t *passes, json_t *failures)
{
    struct error err;
    workers_finish(results->log_rules.workers);
    if (history_past(results->history, test, passes, failures, &err) < 0)
        publisher_warn(results->publisher, err.text);
}

const struct run *results_run(struct results *results)
{
    start(results);
    workers_finish(results->log_rules.workers);
    publisher_flush(results->publisher);
    return &results->journal.run;
}

int results_last_failures(struct results *results, struct strings *tests, struct error *err)
{
    return history_unfinished(results->history, results->setup.suite, tests, err);
}

struct logbook *results_new_logbook(struct results *results, const char *test)
{
    start(results);
    const struct strings *secrets = &results->log_rules.secret_values;
    auto_free char *masked = secrets->count ? mask_text(secrets, test) : NULL;
    return logbook_new(journal_log_stem(&results->journal, masked ? masked : test),
                       &results->log_rules);
}

static json_t *event_of_trial(const struct results *results, const char *kind,
                              const struct result *result)
{
    json_t *event = event_create(kind);
    event_set_text(event, "status", status_name(result->status)); /* see EVENT_PASS_PREFIX */
    event_set_text(event, "test", result->test);
    if (result->reason)
        event_set_text(event, "reason", result->reason);
    if (result->cell)
        event_set_text(event, "cell", result->cell);
    json_object_set_new(event, "vary", event_vary(result->vary));
    const char *image =
        results->setup.image
            ? results->setup.image
            : json_string_value(json_object_get(json_object_get(event, "vary"), "image"));
    if (image)
        event_set_text(event, "image", image);
    if (result->repeat)
        json_object_set_new(event, "repeat", json_integer(result->repeat));
    return event;
}

void results_show_open(struct results *results, const struct result *result,
                       const struct logbook *logbook)
{
    json_t *event = event_of_trial(results, "open", result);
    if (logbook)
        json_object_update_new(event, json_deep_copy(logbook_fields(logbook)));
    publisher_add(results->publisher, (struct output_entry){ .event = event });
}

void results_add(struct results *results, const struct result *result, struct logbooks logbooks)
{
    start(results);
    json_t *event = event_of_trial(results, "result", result);
    if (result->labels && result->labels->count)
        json_object_set_new(event, "labels", event_strings(result->labels));
    if (result->left)
        json_object_set_new(event, "left", json_true());
    if (result->unexpected || result->tolerated)
        json_object_set_new(event, "unexpected", json_boolean(result->unexpected));
    bool fails = event_fails(event);
    results->failed |= fails;
    json_object_set_new(event, "attempts", json_integer((json_int_t)logbooks.count));
    if (!logbooks.count)
        json_object_set_new(event, "duration_s", json_real(0));
    publisher_add(results->publisher,
                  (struct output_entry){ .event = event, .logbooks = logbooks });

    if (!result->left && result->status != STATUS_LOST && !fails)
        return;
    array_each(value, &results->log_rules.secret_values)
        results->unfinished_has_secret |= strstr(result->test, *value) != NULL;
    strings_add(&results->unfinished, result->test);
}

static int write_reports(struct results *results, struct error *err)
{
    auto_overview struct overview overview = { 0 };
    if (overview_read(&overview, &results->journal.run, err) < 0)
        return -1;
    /* The files come first: a CI system that cancels a job leaves it only seconds. */
    reports_write(&results->reports, &overview);
    int result = reports_close(&results->reports, err);
    struct console *console = &results->console;
    if (console->kind == CONSOLE_SUITE) {
        console_make_room(console);
        if (string_is(getenv("GITHUB_ACTIONS"), "true"))
            github_write(&overview, &console->outlet);
        summary_write(&overview, (struct summary_style){ console->colour, console->verbose },
                      &console->outlet);
        outlet_flush(&console->outlet);
    }
    return result;
}

static void update_history(struct results *results)
{
    struct history_update update = { .run = results->journal.run.id,
                                     .commit = results->commit,
                                     .suite = results->has_tests && !results->unfinished_has_secret
                                                  ? results->setup.suite
                                                  : NULL,
                                     .unfinished = &results->unfinished,
                                     .prune = results->journal.made_run };
    struct error err;
    if (history_add(results->history, &update, &err) < 0)
        publisher_warn(results->publisher, err.text);
}

static void results_free(struct results *results)
{
    struct error ignored;
    workers_free(results->log_rules.workers);
    publisher_free(results->publisher);
    (void)reports_close(&results->reports, &ignored);
    console_close(&results->console);
    watch_clear(&results->catch_up);
    history_free(results->history);
    if (results->started)
        journal_close(&results->journal);
    free(results->commit);
    strings_clear(&results->unfinished);
    strings_clear(&results->log_rules.secret_values);
    arena_clear(&results->arena);
    free(results);
}

int results_close(struct results *results)
{
    start(results);
    workers_finish(results->log_rules.workers);
    bool is_whole = !results->console.counts[STATUS_LOST] && !results->missing_from_named_run;
    int code = is_whole ? results->failed : EXIT_OWN_FAILURE;
    json_t *event = timed_event("end");
    json_object_set_new(event, "counts", event_counts(results->console.counts));
    publisher_write(results->publisher, event);

    struct error err;
    if (write_reports(results, &err) < 0) {
        publisher_say(results->publisher, err.text);
        code = EXIT_OWN_FAILURE;
    }
    if (!results->setup.outside_rates)
        update_history(results);
    if (results->journal.made_run)
        runs_prune(results->journal.state_folder, (size_t)results->options.keep_runs);
    results_free(results);
    return code;
}

void results_cancel(struct results *results)
{
    workers_finish(results->log_rules.workers);
    if (results->started)
        journal_remove(&results->journal);
    results_free(results);
}
