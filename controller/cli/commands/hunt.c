/* rrun hunt: how often a program or a recorded job fails, and where. */
#include "controller/debug/hunt/hunt.h"
#include "base/log.h"
#include "base/words.h"
#include "controller/cli/hosts.h"
#include "controller/cli/records.h"
#include "controller/cli/settings.h"
#include "controller/debug/hunt/rates.h"
#include "controller/debug/records/spool.h"
#include "controller/results/store/event.h"

#include <stdlib.h>

enum {
    DEFAULT_RUNS = 100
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

/* Gives the exit status. */
static int report(const struct hunt *hunt, struct results *results)
{
    auto_arena struct arena arena = { 0 };
    struct rate *rates = arena_new(&arena, struct rate, hunt->cells.count), *rate = rates;
    unsigned skips = 0, runs = 0;
    array_each(each, &hunt->cells) {
        auto_free char *vary = strings_join(each->cell->vary, " ");
        *rate++ = (struct rate){ each->cell->name ? each->cell->name : "",
                                 arena_strdup(&arena, vary), each->tally };
        skips += each->skips;
        runs += each->tally.runs;
        write_cell_event(results, each);
    }
    auto_buffer struct buffer out = { 0 };
    if (runs)
        rates_render(rates, hunt->cells.count, &out);
    if (skips)
        buffer_format(&out, "%u skipped themselves, and are not counted as runs\n", skips);
    failures_render(&hunt->failures, hunt->cells.count > 1, &out);
    results_print(results, &out);
    (void)results_flush(results);
    return hunt->incomplete || !runs ? EXIT_OWN_FAILURE : hunt->failures.kinds.count != 0;
}

/* `only_host`, unless it is NULL, takes the place of -H and --pool. */
static int run_and_report(const struct call *call, struct hunt *hunt, struct planner *planner,
                          const char *only_host, struct error *err)
{
    auto_free char *title = xformat("hunt %s", hunt->request.name);
    struct results_setup setup = call_results_setup(call);
    setup.title = title;
    setup.console = CONSOLE_PROGRESS;
    setup.outside_rates = true;
    struct results *results = results_open(&setup, err);
    if (!results)
        return COMMAND_MISUSED;
    struct addresses addresses = { 0 };
    const char *const hosts[] = { only_host, NULL };
    if (hosts_of_names(call, only_host ? hosts : NULL, &addresses, err) < 0) {
        results_cancel(results);
        return COMMAND_MISUSED;
    }
    if (hunt->load)
        hunt->pool.jobs = 0; /* a config's -j would count the load */
    hunt_run(hunt, &addresses, planner, results);
    int status = report(hunt, results);
    return results_close(results) == EXIT_OWN_FAILURE ? EXIT_OWN_FAILURE : status;
}

static struct planner *new_planner(struct plan_settings plan, struct error *err)
{
    plan.in_suite = true;
    return planner_new(&plan, err);
}

static int check_pins(struct hunt *hunt, struct planner *planner, struct error *err)
{
    array_each(variation, &hunt->matrix->variations) {
        hunt->request.vary = strings_list(variation);
        if (plan_check_pins(planner, &hunt->request, err) < 0)
            return -1;
    }
    return 0;
}

static int hunt_program(const struct call *call, struct hunt *hunt, struct error *err)
{
    struct plan_settings plan;
    struct planner *planner = NULL;
    if (call_plan_settings(call, &plan, err) < 0 ||
        call_pool_settings(call, &hunt->pool, err) < 0 || !(planner = new_planner(plan, err)))
        return COMMAND_MISUSED;
    const char *const *words = strings_list(&call->operands);
    hunt->request = (struct plan_request){ .name = words[0], .words = words };
    int status = check_pins(hunt, planner, err) < 0
                     ? COMMAND_MISUSED
                     : run_and_report(call, hunt, planner, NULL, err);
    hunt_clear(hunt);
    planner_free(planner);
    return status;
}

static bool names_only_its_runner(const struct call *call, const struct recorded *job)
{
    bool is_only = !call->options.pool;
    array_each(host, &call->options.hosts)
        is_only &= string_is(*host, job->address) || string_is(*host, job->host);
    return is_only;
}

static int hunt_job(const struct call *call, struct hunt *hunt, struct error *err)
{
    auto_recorded struct recorded job = { 0 };
    auto_spool struct spool spool = { 0 };
    const char *text = call->operands.items[0];
    if (call_open_job(call, text, &job, err) < 0 || recorded_check_files(&job, err) < 0)
        return COMMAND_FAILED;
    /* With JOB@HOST and no host named, it runs where it ran. */
    const char *only_host = strchr(text, '@') && !call_names_hosts(call) ? job.address : NULL;
    if (!only_host && !names_only_its_runner(call, &job) &&
        spool_download(&spool, call->cache_dir, &job, err) < 0)
        return COMMAND_FAILED;
    if (job.record->n_devices > 1 && !call_typed(call, "each"))
        hunt->each = EACH_HOST;

    struct replay_settings replay;
    struct planner *planner = NULL;
    if (call_replay_settings(call, &replay, &hunt->pool, err) < 0 ||
        !(planner = new_planner(replay.plan, err)))
        return COMMAND_MISUSED;
    auto_strings struct strings notes = { 0 };
    auto_free char *name = recorded_command(job.record);
    Rrun__Start *start = replay_start(&replay, planner, job.record->start, &notes, &job.arena);
    if (spool.path)
        replay_confine(&replay, start, &notes);
    start->in_suite = true;
    array_each(note, &notes)
        say("%s", *note);
    hunt->placement = replay_placement(&replay, &job);
    hunt->request = (struct plan_request){
        .name = name, .start = start, .inputs = inputs_from_tree(job.record->tree, spool.path)
    };
    int status = run_and_report(call, hunt, planner, only_host, err);
    hunt_clear(hunt);
    inputs_release(hunt->request.inputs);
    planner_free(planner);
    return status;
}

static int check_usage(const struct call *call, struct strings *load, struct error *err)
{
    const struct hunt_options *own = call->own;
    const struct options *options = &call->options;
    size_t size;
    if (!call->operands.count)
        return error_set(err, 0, "name a program, or a recorded job, to run");
    if (own->load && (words_split(own->load, load, &size, err) < 0))
        return error_context(err, "--load");
    if (own->load && !load->count)
        return error_set(err, 0, "--load needs a command");
    if (own->load && (options->exclusive || options->each == EACH_KIND || call_typed(call, "jobs")))
        return error_set(err, 0,
                         "--load shares each host or device with the runs, so it cannot go "
                         "with --exclusive, --each kind or -j");
    if (!recorded_is_job(call->operands.items[0]))
        return 0;
    if (call->operands.count > 1)
        return error_set(err, 0, "a recorded job takes no arguments, and options go before it");
    return call_check_replay(call, err);
}

static int run(const struct call *call, struct error *err)
{
    const struct hunt_options *own = call->own;
    const struct options *options = &call->options;
    auto_strings struct strings load = { 0 };
    if (check_usage(call, &load, err) < 0)
        return COMMAND_MISUSED;
    struct matrix matrix = { 0 };
    struct hunt hunt = { .matrix = &matrix,
                         .each = options->each != EACH_NONE ? (enum each)options->each
                                 : options->gpus > 1        ? EACH_HOST
                                                            : EACH_DEVICE,
                         .placement.gpus = -1,
                         .trials = own->runs ? (unsigned)own->runs : DEFAULT_RUNS,
                         .until_failure = own->until_failure,
                         .load = own->load ? strings_list(&load) : NULL };
    int status = matrix_vary(&matrix, &options->vary, err) < 0 ? COMMAND_MISUSED
                 : recorded_is_job(call->operands.items[0])    ? hunt_job(call, &hunt, err)
                                                               : hunt_program(call, &hunt, err);
    matrix_clear(&matrix);
    return status;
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
