/* rrun hunt: how often a program or a recorded job fails, and where. */
#include "controller/debug/hunt/hunt.h"
#include "base/log.h"
#include "base/text.h"
#include "controller/cli/settings.h"

#include "base/fd.h"
#include "base/units.h"
#include "base/words.h"
#include "controller/debug/hunt/rates.h"
#include "controller/debug/records/replay.h"
#include "controller/results/store/event.h"

#include <stdlib.h>

enum {
    DEFAULT_RUNS = 100,
    ENDINGS_SHOWN_MAX = 10
};

struct hunt_options {
    int64_t runs;
    bool until_failure;
    char *load;
};

#define OWN(field) offsetof(struct hunt_options, field)
static const struct setting settings[] = {
    { "runs", 'n', SETTING_NUMBER, OWN(runs), "N", "How many runs in each cell (100)", 0, 1,
      1000000 },
    { "until-failure", 0, SETTING_SWITCH, OWN(until_failure), NULL, "Stop at the first failure" },
    { "load", 0, SETTING_TEXT, OWN(load), "COMMAND",
      "Keep this running beside the runs, on the same device" },
    { 0 },
};

static void write_cell_event(struct results *results, const struct hunt_cell *each)
{
    const struct cell *cell = each->cell;
    struct interval interval = tally_interval(each->tally);
    results_event(results, "cell",
                  json_pack("{so so so so sI sI sI sf sf}", "host", event_string(cell->host),
                            "device", event_string(cell->device), "kind", event_string(cell->kind),
                            "vary", event_vary(cell->vary), "runs", (json_int_t)each->tally.runs,
                            "failures", (json_int_t)each->tally.failures, "skips",
                            (json_int_t)each->skips, "rate_low", interval.low, "rate_high",
                            interval.high));
}

static void add_failures(const struct hunt *hunt, struct buffer *out)
{
    for (size_t i = 0; i < SMALLER(hunt->failures.count, ENDINGS_SHOWN_MAX); i++) {
        const struct ending *ending = &hunt->failures.items[i];
        buffer_format(out, "%s: ", units_show_count(ending->count, "run").text);
        text_escape_string(out, ending->what);
        buffer_format(out, "\n%s%s%s", ending->repro ? "  " : "",
                      ending->repro ? ending->repro : "", ending->repro ? "\n" : "");
    }
    if (hunt->failures.count > ENDINGS_SHOWN_MAX)
        buffer_add_text(out, "and other kinds of failure\n");
    if (hunt->cells.count < 2 || !hunt->passing_job || !hunt->failures.count ||
        !hunt->failures.items->job)
        return;
    auto_buffer struct buffer line = { 0 };
    buffer_add_text(&line, "rrun diff ");
    words_quote(&line, hunt->passing_job);
    buffer_add_text(&line, " ");
    words_quote(&line, hunt->failures.items->job);
    buffer_add_text(out, "to compare a pass with a failure:\n  ");
    text_escape_string(out, buffer_text(&line));
    buffer_add_text(out, "\n");
}

/* Gives the exit status. */
static int report(struct hunt *hunt)
{
    struct rate *rates = arena_new(&hunt->arena, struct rate, hunt->cells.count), *rate = rates;
    unsigned skips = 0, runs = 0;
    array_each(each, &hunt->cells) {
        auto_free char *vary = strings_join(each->cell->vary, " ");
        *rate++ = (struct rate){ each->cell->name ? each->cell->name : "",
                                 arena_strdup(&hunt->arena, vary), each->tally };
        skips += each->skips;
        runs += each->tally.runs;
        write_cell_event(hunt->results, each);
    }
    auto_buffer struct buffer out = { 0 };
    if (runs)
        rates_render(rates, hunt->cells.count, &out);
    if (skips)
        buffer_format(&out, "%u skipped themselves, and are not counted as runs\n", skips);
    add_failures(hunt, &out);
    (void)fd_write_all(results_output_fd(hunt->results), out.data, out.size);
    return hunt->incomplete || !runs ? EXIT_OWN_FAILURE : hunt->failures.count != 0;
}

static int run_and_report(struct hunt *hunt, struct planner *planner, struct error *err)
{
    const struct call *call = hunt->call;
    auto_free char *title = xformat("hunt %s", hunt->request.name);
    hunt->results = results_open(&(struct results_setup){ .options = &call->options.results,
                                                          .folder = call->state_dir,
                                                          .title = title,
                                                          .secrets = &call->options.secrets,
                                                          .console = CONSOLE_PROGRESS,
                                                          .quiet = call->options.quiet,
                                                          .verbose = call->options.verbose,
                                                          .outside_rates = true },
                                 err);
    if (!hunt->results)
        return COMMAND_MISUSED;
    if (hunt_run(hunt, planner, err) < 0) {
        results_cancel(hunt->results);
        return COMMAND_MISUSED;
    }
    int status = report(hunt);
    return results_close(hunt->results) == EXIT_OWN_FAILURE ? EXIT_OWN_FAILURE : status;
}

static int hunt_program(struct hunt *hunt, struct planner *planner, struct error *err)
{
    const char *const *words = strings_list(&hunt->call->operands);
    hunt->request = (struct plan_request){ .name = words[0], .words = words };
    array_each(variation, &hunt->matrix.variations) {
        hunt->request.vary = strings_list(variation);
        if (plan_check_pins(planner, &hunt->request, err) < 0)
            return COMMAND_MISUSED;
    }
    return run_and_report(hunt, planner, err);
}

/* With JOB@HOST and no host named, it runs where it ran. */
static int prepare_job(struct call *call, struct recorded *job, struct spool *spool,
                       struct error *err)
{
    struct options *options = &call->options;
    const char *text = call->operands.items[0];
    if (recorded_open_job(call, text, job, err) < 0 || recorded_check_files(job, err) < 0)
        return -1;
    if (strchr(text, '@') && !call_names_hosts(call))
        replay_use_hosts(call, (const char *[]){ job->address, NULL });
    bool stays = !options->pool;
    array_each(host, &options->hosts)
        stays &= string_is(*host, job->address) || string_is(*host, job->host);
    return stays ? 0 : spool_download(spool, call, job, err);
}

static int hunt_job(struct hunt *hunt, struct call *call, struct planner *planner,
                    const struct recorded *job, const struct spool *spool, struct error *err)
{
    auto_strings struct strings notes = { 0 };
    auto_free char *name = recorded_command(job->record);
    Rrun__Start *start = replay_start(call, planner, job->record->start, &notes, &hunt->arena);
    if (spool->path)
        replay_confine(call, start, &notes);
    start->in_suite = true;
    array_each(note, &notes)
        say("%s", *note);
    hunt->placement = replay_placement(call, job);
    hunt->request =
        (struct plan_request){ .name = arena_strdup(&hunt->arena, name),
                               .start = start,
                               .inputs = inputs_from_tree(job->record->tree, spool->path) };
    return run_and_report(hunt, planner, err);
}

static int check_usage(struct call *call, struct strings *load, struct error *err)
{
    const struct hunt_options *own = call->own;
    struct options *options = &call->options;
    size_t size;
    if (!call->operands.count)
        return error_set(err, 0, "name a program, or a recorded job, to run");
    if (options->each == EACH_NONE)
        options->each = options->gpus > 1 ? EACH_HOST : EACH_DEVICE;
    if (own->load && (words_split(own->load, load, &size, err) < 0))
        return error_context(err, "--load");
    if (own->load && !load->count)
        return error_set(err, 0, "--load needs a command");
    if (own->load &&
        (options->exclusive || options->each == EACH_KIND || strings_contain(&call->given, "jobs")))
        return error_set(err, 0,
                         "--load shares each host or device with the runs, so it cannot go "
                         "with --exclusive, --each kind or -j");
    if (own->load)
        options->jobs = 0;
    if (!recorded_is_job(call->operands.items[0]))
        return 0;
    if (call->operands.count > 1)
        return error_set(err, 0, "a recorded job takes no arguments, and options go before it");
    return replay_settle_options(call, err);
}

static int run(struct call *call, struct error *err)
{
    const struct hunt_options *own = call->own;
    auto_strings struct strings load = { 0 };
    auto_recorded struct recorded job = { 0 };
    auto_spool struct spool spool = { 0 };
    if (check_usage(call, &load, err) < 0)
        return COMMAND_MISUSED;
    if (recorded_is_job(call->operands.items[0]) && prepare_job(call, &job, &spool, err) < 0)
        return COMMAND_FAILED;
    if (job.record && job.record->n_devices > 1 && !strings_contain(&call->given, "each"))
        call->options.each = EACH_HOST;
    struct planner *planner = call_new_planner(call, true, err);
    if (!planner)
        return COMMAND_MISUSED;
    struct hunt hunt = { call, .placement.gpus = -1,
                         .runs = own->runs ? (unsigned)own->runs : DEFAULT_RUNS,
                         .until_failure = own->until_failure,
                         .load = own->load ? strings_list(&load) : NULL };
    int result = matrix_vary(&hunt.matrix, &call->options.vary, err) < 0 ? COMMAND_MISUSED
                 : job.record ? hunt_job(&hunt, call, planner, &job, &spool, err)
                              : hunt_program(&hunt, planner, err);
    hunt_clear(&hunt);
    if (hunt.request.inputs)
        inputs_release(hunt.request.inputs);
    planner_free(planner);
    return result;
}

const struct command command_hunt = {
    .name = "hunt",
    .usage = "[OPTIONS] -n N [--] PROGRAM [ARG...]\n[OPTIONS] -n N JOB[@HOST]",
    .summary = "Measure how often a program fails, and where",
    .details =
        "A cell is one device of one host, with one choice of the --vary values; --each makes it\n"
        "a host or a kind of device. It exits with 0 if no run failed, 1 if some did, and 125\n"
        "if runs could not be made.",
    .topic = TOPIC_DEBUG,
    .groups = FOR_HOSTS | FOR_JOBS | FOR_MATRIX | FOR_JSON | FOR_REPORTS,
    .settings = settings,
    .settings_size = sizeof(struct hunt_options),
    .takes_program = true,
    .run = run,
};
