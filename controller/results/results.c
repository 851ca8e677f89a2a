/* A run in progress. Each record goes to the journal at once, and is then forgotten; the summary
 * and the reports are made from the journal at the end. */
#include "controller/results/results.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/log.h"
#include "base/work.h"
#include "controller/model/exit_codes.h"
#include "controller/results/console.h"
#include "controller/results/formats/display.h"
#include "controller/results/reports.h"
#include "controller/results/store/history.h"
#include "controller/results/store/journal.h"
#include "controller/results/store/mask.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    DEFAULT_LOG_LIMIT_BYTES = 8 * 1024 * 1024,
    KNOWN_SETUPS = 4096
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
    bool started, has_tests, warned_of_logs, failed;
    bool missing_from_named_run; /* which would then be judged without this call's results */
    struct strings unfinished;
    bool unfinished_has_secret; /* then the list cannot be kept, and the last run stays unknown */
    /* Results share a record of what they ran on. One that has dropped out is written again. */
    uint64_t known_setups[KNOWN_SETUPS];
};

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
    results->log_rules.workers = workers_new(1);
    if (setup->secrets)
        mask_add_secrets(&results->log_rules.secret_values, setup->secrets);
    auto_free char *suite =
        mask_text(&results->log_rules.secret_values, setup->suite ? setup->suite : setup->title);
    results->setup.suite = keep(results, suite);
    results->history = history_new(options->history, setup->folder);
    console_open(&results->console,
                 reports_use_stdout(&results->reports) ? STDERR_FILENO : STDOUT_FILENO, setup);
    return results;
}

int results_spare(const struct results *results, const struct strings *paths, struct error *err)
{
    array_each(path, paths)
        if (reports_spare(&results->reports, *path, err) < 0)
            return -1;
    return 0;
}

static void say_safely(struct results *results, const char *text)
{
    auto_buffer struct buffer plain = { 0 };
    auto_free char *masked = mask_text(&results->log_rules.secret_values, text);
    display_text(&plain, masked, strlen(masked));
    console_make_room(&results->console);
    say("%s", buffer_text(&plain));
}

static void warn(struct results *results, const struct error *err)
{
    if (!results->setup.quiet)
        say_safely(results, err->text);
}

/* Takes over the record. */
static void write_record(struct results *results, json_t *record)
{
    auto_buffer struct buffer line = { 0 };
    struct error err;
    mask_record(&results->log_rules.secret_values, record);
    record_dump(record, &line);
    if (record_is(record, "result")) {
        console_add_result(&results->console, record);
        if (!results->setup.outside_rates)
            history_note_result(results->history, record);
    }
    json_decref(record);
    reports_add_record(&results->reports, line.data);
    buffer_add_text(&line, "\n");
    if (journal_add(&results->journal, &line, &err) < 0)
        warn(results, &err);
}

static json_t *timed_record(const char *event)
{
    json_t *record = record_new(event);
    record_set_seconds(record, "time", clock_wall_ms());
    return record;
}

static void start(struct results *results)
{
    if (results->started)
        return;
    results->started = true;
    struct error err;
    const char *name = results->options.run_name;
    bool is_stored = journal_open(&results->journal, results->setup.folder, name, &err) == 0;
    if (!is_stored && name) {
        results->missing_from_named_run = true;
        error_append(&err, "the run %s will lack these results, so this call ends with 125", name);
        say_safely(results, err.text);
    } else if (!is_stored) {
        warn(results, &err);
    }
    reports_begin(&results->reports);

    json_t *record = timed_record("start");
    json_object_set_new(record, "format", json_integer(RUN_FORMAT));
    record_set(record, "version", RRUN_VERSION);
    record_set(record, "run", results->journal.run.id);
    record_set(record, "folder", results->journal.run.folder);
    record_set(record, "title", results->setup.title);
    write_record(results, record);
}

/* One program has no suite to run again. */
static bool is_suite(const struct results *results)
{
    return results->setup.console == CONSOLE_SUITE && !results->setup.outside_rates;
}

void results_set_total(struct results *results, size_t total)
{
    results->console.total = total;
    start(results);
    if (results->has_tests || !is_suite(results))
        return;
    /* If this run is killed, an earlier one that passed must not be taken for the last. */
    results->has_tests = true;
    struct error err;
    if (history_add(results->history, &(struct history_update){ .suite = results->setup.suite },
                    &err) < 0)
        warn(results, &err);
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
    auto_free char *text = xvformat(format, args);
    va_end(args);
    say_safely(results, text);
}

void results_notice(struct results *results, const char *kind, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    auto_free char *text = xvformat(format, args);
    va_end(args);
    start(results);
    if (!results->setup.quiet)
        say_safely(results, text);
    json_t *record = timed_record("notice");
    record_set(record, "kind", kind);
    record_set(record, "text", text);
    write_record(results, record);
}

void results_event(struct results *results, const char *event, json_t *fields)
{
    start(results);
    json_t *record = record_new(event);
    json_object_update_missing_new(record, fields);
    write_record(results, record);
}

int results_output_fd(struct results *results)
{
    console_make_room(&results->console);
    outlet_flush(&results->console.outlet);
    return results->console.outlet.fd;
}

uint64_t results_expected_ms(struct results *results, const char *test)
{
    uint64_t ms;
    struct error err;
    if (history_duration(results->history, test, &ms, &err) < 0)
        warn(results, &err);
    return ms;
}

int results_last_failures(struct results *results, struct strings *tests, struct error *err)
{
    return history_unfinished(results->history, results->setup.suite, tests, err);
}

struct logbook *results_new_logbook(struct results *results, const char *test)
{
    start(results);
    auto_free char *name = mask_text(&results->log_rules.secret_values, test);
    return logbook_new(journal_log_stem(&results->journal, name), &results->log_rules);
}

static void link_setup(struct results *results, const char *fingerprint, json_t *attempt)
{
    struct digest digest = digest_of(fingerprint, strlen(fingerprint));
    struct digest_hex id = digest_to_hex(&digest);
    uint64_t key;
    memcpy(&key, digest.bytes, sizeof key);
    id.text[2 * sizeof key] = 0;
    record_set(attempt, "setup", id.text);
    if (results->known_setups[key % KNOWN_SETUPS] == key)
        return;
    results->known_setups[key % KNOWN_SETUPS] = key;
    json_t *record = record_new("setup");
    record_set(record, "id", id.text);
    record_set(record, "fingerprint", fingerprint);
    write_record(results, record);
}

/* Frees the logbook. The caller owns the record. */
static json_t *take_attempt(struct results *results, struct logbook *logbook)
{
    const char *text = logbook_fingerprint(logbook);
    auto_free char *fingerprint = text ? xstrdup(text) : NULL;
    if (logbook_error(logbook) && !results->warned_of_logs) {
        struct error err;
        error_format(&err, logbook_error(logbook), "cannot store the tests' output in %s",
                     results->journal.run.folder);
        warn(results, &err);
        results->warned_of_logs = true;
    }
    json_t *record = logbook_close(logbook);
    if (fingerprint)
        link_setup(results, fingerprint, record);
    return record;
}

/* A result that still lacks its attempts' fields. */
struct due_result {
    struct results *results;
    json_t *record;
    struct logbooks logbooks;
};

static void write_result(void *context)
{
    static const char *const always_there[] = { "reason", "host",   "device", "exit_code", "signal",
                                                "stdout", "stderr", "job",    "repro" };
    auto_free struct due_result *due = context;
    auto_free struct logbook **logbooks = due->logbooks.items;
    size_t count = due->logbooks.count;
    json_t *record = due->record;
    json_object_set_new(record, "attempts", json_integer((json_int_t)count));
    json_auto_t *earlier = json_array();
    for (size_t i = 0; i + 1 < count; i++)
        json_array_append_new(earlier, take_attempt(due->results, logbooks[i]));
    if (count)
        json_object_update_missing_new(record, take_attempt(due->results, logbooks[count - 1]));
    else
        json_object_set_new(record, "duration_s", json_real(0));
    for (size_t i = 0; i < COUNT_OF(always_there); i++)
        if (!json_object_get(record, always_there[i]))
            record_set(record, always_there[i], NULL);
    if (json_array_size(earlier))
        json_object_set(record, "earlier", earlier);
    write_record(due->results, record);
}

static void let_earlier_work_end(void *context)
{
    (void)context;
}

/* Whoever reads a result may open its logs at once, so they must be complete by then. */
static void write_after_logs(struct results *results, json_t *record, struct logbooks logbooks)
{
    struct due_result *due = xalloc(sizeof *due);
    *due = (struct due_result){ results, record, logbooks };
    bool waits = false;
    array_each(logbook, &logbooks)
        waits |= logbook_has_work(*logbook);
    if (waits)
        work_submit(results->log_rules.workers, let_earlier_work_end, write_result, due);
    else
        write_result(due);
}

void results_add(struct results *results, const struct result *result, struct logbooks logbooks)
{
    start(results);
    json_t *record = record_new("result");
    record_set(record, "status", status_name(result->status)); /* see RECORD_PASS_PREFIX */
    record_set(record, "test", result->test);
    if (result->reason)
        record_set(record, "reason", result->reason);
    if (result->cell)
        record_set(record, "cell", result->cell);
    json_object_set_new(record, "vary", record_vary(result->vary));
    if (result->repeat)
        json_object_set_new(record, "repeat", json_integer(result->repeat));
    if (result->labels && result->labels->count)
        json_object_set_new(record, "labels", record_strings(result->labels));
    if (result->left)
        json_object_set_new(record, "left", json_true());
    if (result->unexpected)
        json_object_set_new(record, "unexpected", json_true());
    bool fails = record_fails(record);
    results->failed |= fails;
    write_after_logs(results, record, logbooks);

    if (!result->left && result->status != STATUS_LOST && !fails)
        return;
    auto_free char *masked = mask_text(&results->log_rules.secret_values, result->test);
    results->unfinished_has_secret |= !string_is(masked, result->test);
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
                                     .suite = results->has_tests && !results->unfinished_has_secret
                                                  ? results->setup.suite
                                                  : NULL,
                                     .unfinished = &results->unfinished,
                                     .prune = results->journal.made_run };
    struct error err;
    if (history_add(results->history, &update, &err) < 0)
        warn(results, &err);
}

static void results_free(struct results *results)
{
    struct error ignored;
    (void)reports_close(&results->reports, &ignored);
    console_close(&results->console);
    history_free(results->history);
    if (results->started)
        journal_close(&results->journal);
    workers_free(results->log_rules.workers);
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
    json_t *record = timed_record("end");
    json_object_set_new(record, "counts", record_counts(results->console.counts));
    write_record(results, record);

    struct error err;
    if (write_reports(results, &err) < 0) {
        say_safely(results, err.text);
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
