/* rrun hunt: how often a program or a recorded job fails, and where. */
#include "controller/debug/hunt/hunt.h"
#include "base/words.h"
#include "controller/cli/subject.h"
#include "controller/debug/hunt/rates.h"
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

static int split_load(const struct call *call, struct strings *words, struct error *err)
{
    const struct hunt_options *own = call->own;
    const struct options *options = &call->options;
    size_t size;
    if (!own->load)
        return 0;
    if (words_split(own->load, words, &size, err) < 0)
        return error_context(err, "--load");
    if (!words->count)
        return error_set(err, 0, "--load needs a command");
    if (options->exclusive || options->each == EACH_KIND || call_typed(call, "jobs"))
        return error_set(err, 0,
                         "--load shares each host or device with the runs, so it cannot go "
                         "with --exclusive, --each kind or -j");
    return 0;
}

static int hunt_subject(void *context, struct subject *subject, struct addresses *addresses,
                        struct results *results)
{
    struct hunt *hunt = context;
    if (hunt->load)
        subject->pool.jobs = 0; /* a config's -j would count the load */
    hunt_run(hunt, subject, addresses, results);
    int status = report(hunt, results);
    hunt_clear(hunt);
    return status;
}

static int run(const struct call *call, struct error *err)
{
    const struct hunt_options *own = call->own;
    auto_strings struct strings load = { 0 };
    if (split_load(call, &load, err) < 0)
        return COMMAND_MISUSED;
    struct hunt hunt = { .trials = own->runs ? (unsigned)own->runs : DEFAULT_RUNS,
                         .until_failure = own->until_failure,
                         .load = own->load ? strings_list(&load) : NULL };
    return call_run_subject(call, hunt_subject, &hunt, err);
}

const struct command command_hunt = {
    .name = "hunt",
    .usage = "[OPTIONS] -n N [--] PROGRAM [ARG...]\n[OPTIONS] -n N JOB[@HOST] [-- ARG...]",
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
