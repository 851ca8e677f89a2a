/* rrun bisect: the first version with which a program or a recorded job fails. */
#include "controller/cli/subject.h"
#include "controller/debug/bisect/report.h"
#include "controller/plan/layers.h"

enum {
    DEFAULT_RUNS = 200
};

struct bisect_options {
    int64_t runs;
};

static const struct setting settings[] = {
    { "runs", 'n', SETTING_NUMBER, offsetof(struct bisect_options, runs), "N",
      "The most runs of one version (200)", 0, 1, 10000 },
    { 0 },
};

struct bisect_request {
    struct strings names; /* the versions, as given */
    unsigned runs_max;
};

/* `values` are those of one option, or of one variable. Only one such list may have several. */
static int offer_versions(const struct strings *values, struct strings *names, struct error *err)
{
    if (values->count < 2)
        return 0;
    if (names->count)
        return error_set(err, 0,
                         "both '%s' and '%s' begin a list of versions\n"
                         "bisect one thing at a time, and give the other just one value",
                         names->items[0], values->items[0]);
    array_each(value, values) {
        if (strings_contain(names, *value))
            return error_set(err, 0, "'%s' is given twice\ngive each version once, oldest first",
                             *value);
        strings_add(names, *value);
    }
    return 0;
}

static int offer_variables(const struct strings *vary, struct strings *names, struct error *err)
{
    auto_strings struct strings seen = { 0 };
    array_each(setting, vary) {
        auto_free char *name = xstrndup(*setting, strcspn(*setting, "="));
        if (strings_contain(&seen, name))
            continue;
        strings_add(&seen, name);
        auto_strings struct strings values = { 0 };
        array_each(other, vary) {
            const char *rest = string_after(*other, name);
            if (rest && (!*rest || *rest == '='))
                strings_add(&values, *other);
        }
        if (offer_versions(&values, names, err) < 0)
            return -1;
    }
    return 0;
}

static int offer_layers(const struct call *call, struct strings *names, struct error *err)
{
    struct plan_settings layers = call_subject_layers(call);
    for (size_t i = 0; i < LAYER_AXES; i++)
        if (offer_versions(layer_axis(&layers, i).values, names, err) < 0)
            return -1;
    return 0;
}

static int find_versions(const struct call *call, struct strings *names, struct error *err)
{
    if (offer_layers(call, names, err) < 0 || offer_variables(&call->options.vary, names, err) < 0)
        return -1;
    if (!names->count)
        return error_set(err, 0,
                         "give at least two versions, oldest first\n"
                         "repeat the option for each, as a shell does for --vary=LEVEL={1..9}");
    return 0;
}

static int exit_status_of(const struct bisection *found)
{
    enum search_finding finding = found->answer.finding;
    bool is_open = finding == SEARCH_UNSURE || finding == SEARCH_NEVER_FAILS;
    if (finding == SEARCH_NOTHING_RUNS || (is_open && found->was_cut))
        return EXIT_OWN_FAILURE;
    return finding != SEARCH_FOUND;
}

static int bisect_subject(void *context, struct subject *subject, struct addresses *addresses,
                          struct results *results)
{
    const struct bisect_request *request = context;
    struct bisection found;
    bisect_run(subject, request->runs_max, addresses, results, &found);
    results_event(results, "bisect", bisection_fields(&found, &request->names));
    auto_buffer struct buffer out = { 0 };
    bisection_render(&found, &request->names, &out);
    results_print(results, &out);
    (void)results_flush(results);
    int status = exit_status_of(&found);
    bisection_clear(&found);
    return status;
}

static int run(const struct call *call, struct error *err)
{
    const struct bisect_options *own = call->own;
    struct bisect_request request = { .runs_max = own->runs ? (unsigned)own->runs : DEFAULT_RUNS };
    int status = find_versions(call, &request.names, err) < 0
                     ? COMMAND_MISUSED
                     : call_run_subject(call, bisect_subject, &request, err);
    strings_clear(&request.names);
    return status;
}

const struct command command_bisect = {
    .name = "bisect",
    .usage = "[OPTIONS] VERSIONS [--] PROGRAM [ARG...]\n[OPTIONS] VERSIONS JOB[@HOST] [-- ARG...]",
    .summary = "Find the first version with which a program fails",
    .details =
        "VERSIONS is --driver PATH, --image IMAGE or --vary NAME=VALUE, repeated for each, oldest\n"
        "first. Runs are repeated until the answer is 99.8% sure, and versions that cannot run "
        "are\n"
        "stepped over. It exits with 0 if it names the first bad one, 1 if the runs show none, "
        "and\n"
        "125 if runs could not be made.",
    .topic = TOPIC_DEBUG,
    .groups = FOR_HOSTS | FOR_JOBS | FOR_MATRIX | FOR_JSON | FOR_REPORTS,
    .settings = settings,
    .settings_size = sizeof(struct bisect_options),
    .takes_program = true,
    .run = run,
};
