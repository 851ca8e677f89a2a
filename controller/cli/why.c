#include "controller/cli/why.h"

#include "base/units.h"
#include "controller/cli/hosts.h"
#include "controller/cli/records.h"

struct explained_suite {
    const struct call *call;
    struct results *results;
};

int why_find_runner(void *context, const char *host, struct recorded *ret, struct error *err)
{
    return call_find_runner(*(const struct call *const *)context, host, ret, err);
}

static void recall(void *context, const char *test, json_t *passes, json_t *failures)
{
    results_past(((const struct explained_suite *)context)->results, test, passes, failures);
}

static void on_explained(void *context, json_t *event)
{
    results_event(((const struct explained_suite *)context)->results, "why", event);
}

void call_explain_suite(const struct suite_aftermath *aftermath, const void *context)
{
    const struct call *call = context;
    struct results *results = aftermath->results;
    auto_why_targets struct why_targets targets = { 0 };
    struct addresses addresses = { 0 };
    struct error err;
    int result = why_targets_read(&targets, results_run(results), NULL, &err);
    why_targets_match_live(&targets, aftermath->failures);
    if (result < 0 || (targets.list.count && hosts_of_names(call, NULL, &addresses, &err) < 0)) {
        results_notice(results, "why", "the failures were not looked into: %s", err.text);
        return;
    }
    if (!targets.list.count)
        return;
    uint64_t limit_ms = call->options.why_limit_ms, left_ms = aftermath->time_left_ms;
    limit_ms = limit_ms && left_ms ? SMALLER(limit_ms, left_ms) : LARGER(limit_ms, left_ms);
    if (!call->options.quiet)
        results_say(results, "looking into %s%s%s",
                    units_show_count(targets.list.count, "failure").text,
                    limit_ms ? ", for up to " : "", limit_ms ? units_show_time(limit_ms).text : "");

    struct explained_suite suite = { call, results };
    struct why_settings settings = {
        .sources = { .reruns = { { *aftermath->plan, .typed.secrets = call->typed_lists.secrets,
                                   .scope = CALL_FILLS_GAPS },
                                 aftermath->planner },
                     .cache_dir = call->cache_dir,
                     .find_runner = why_find_runner,
                     .recall = recall,
                     .context = &suite },
        .pool = *aftermath->pool,
        .results = results,
        .limit_ms = limit_ms,
        .on_explained = on_explained,
    };
    size_t left = why_run(&settings, &addresses, &targets);
    if (left)
        results_notice(results, "why",
                       "no time was left to look into %zu more of the failures\n'rrun why TEST' "
                       "looks into one",
                       left);
}
