#include "controller/debug/diff/reruns.h"
#include "controller/cli/settings.h"

#include "base/log.h"
#include "controller/debug/diff/minimize.h"
#include "controller/debug/records/replay.h"

#include <stdlib.h>

enum {
    BASELINE_FAILURES = 8,
    BASELINE_RUNS_MAX = 100,
    REPEATS_MAX = 500,
    PATIENCE_FACTOR = 10,
    PATIENCE_LEAST_MS = 60000
};

struct reruns {
    struct call *call;
    const struct factors *factors;
    struct planner *planner;
    struct dispatch *dispatch;
    struct spool spool;
    struct finding *finding;
    struct error *err;
    bool broke;
};

/* The runs of one mixture. They go one after the other, so that none disturbs another. */
struct series {
    struct reruns *reruns;
    struct plan_request request;
    struct tally tally; /* only an end like the failing job's counts as a failure */
    unsigned other_ends;
};

static void describe(void *context, struct plan_request *ret, struct arena *arena)
{
    (void)arena;
    *ret = ((const struct series *)context)->request;
}

static void on_running(void *context, const struct site *site, const char *job,
                       struct task_streams *ret)
{
    (void)context, (void)site, (void)job, (void)ret;
}

static bool on_fault(void *context, const struct outcome *outcome)
{
    (void)context, (void)outcome;
    return true;
}

static bool ends_like(const Rrun__Exit *exit, const struct recorded *job)
{
    const Rrun__Exit *recorded = job->record->exit;
    return exit->outcome == recorded->outcome && (exit->outcome != RRUN__EXIT__OUTCOME__ENDED ||
                                                  exit->wait_status == recorded->wait_status);
}

/* A mixture that cannot even start is not the failure that is looked for. */
static void on_done(void *context, const struct outcome *outcome)
{
    struct series *series = context;
    struct reruns *reruns = series->reruns;
    const struct recorded *const *sides = reruns->factors->sides;
    bool ran = outcome->kind == OUTCOME_RAN;
    if (!ran && outcome->kind != OUTCOME_NOT_FOUND && outcome->kind != OUTCOME_NOT_EXECUTABLE) {
        error_format(reruns->err, 0, "cannot run a job again: %s", outcome->reason);
        reruns->broke = true;
        return;
    }
    reruns->finding->runs++;
    series->tally.runs++;
    if (ran && ends_like(outcome->exit, sides[SIDE_FAILING]))
        series->tally.failures++;
    else if (!ran || !ends_like(outcome->exit, sides[SIDE_PASSING]))
        series->other_ends++;
}

/* A mixture can hang where the job whose timeout it has did not. */
static uint64_t longest_timeout_ms(const struct recorded *const sides[2])
{
    const Rrun__Exit *passing = sides[SIDE_PASSING]->record->exit,
                     *failing = sides[SIDE_FAILING]->record->exit;
    const Rrun__Limits *limits = sides[SIDE_FAILING]->record->start->limits;
    uint64_t least_ms =
        failing->outcome == RRUN__EXIT__OUTCOME__TIMEOUT && limits
            ? limits->timeout_ms
            : LARGER(PATIENCE_LEAST_MS, failing->duration_us / 1000 * PATIENCE_FACTOR);
    return LARGER(least_ms, passing->duration_us / 1000 * PATIENCE_FACTOR);
}

static struct series run_series(struct reruns *reruns, const bool *taken, struct tally until)
{
    static const struct task_handlers handlers = { describe, NULL, on_running, on_fault, on_done };
    auto_arena struct arena arena = { 0 };
    struct mixture mixture = factors_mix(reruns->factors, taken, &arena);
    Rrun__Limits *limits = mixture.start.limits;
    uint64_t longest_ms = longest_timeout_ms(reruns->factors->sides);
    limits->timeout_ms = limits->timeout_ms ? SMALLER(limits->timeout_ms, longest_ms) : longest_ms;
    Rrun__Start *start = replay_start(reruns->call, reruns->planner, &mixture.start, NULL, &arena);
    const Rrun__Start *usual = mixture.runner->record->start;
    if (reruns->spool.path && (start->isolation > usual->isolation || start->net > usual->net))
        replay_confine(reruns->call, start, NULL);
    struct series series = {
        reruns, { .start = start, .inputs = inputs_from_tree(&mixture.tree, reruns->spool.path) }
    };
    struct placement placement = replay_placement(reruns->call, mixture.runner);
    placement.host = mixture.runner->host;
    if (mixture.runner->record->n_devices == 1)
        placement.device = mixture.runner->devices;
    while (!reruns->broke && series.tally.runs < until.runs &&
           series.tally.failures < until.failures) {
        dispatch_add(reruns->dispatch, &placement, 0, &handlers, &series);
        dispatch_run(reruns->dispatch);
    }
    inputs_release(series.request.inputs);
    return series;
}

static int try_mixture(void *context, const bool *taken)
{
    struct reruns *reruns = context;
    struct series series = run_series(reruns, taken, (struct tally){ reruns->finding->repeats, 1 });
    size_t count = 0;
    for (size_t i = 0; i < reruns->factors->list.count; i++)
        count += taken[i];
    if (!reruns->broke && !reruns->call->options.quiet)
        say("with %zu of %zu differences: %s", count, reruns->factors->list.count,
            series.tally.failures ? "fails"
            : series.other_ends   ? "ends in another way"
                                  : "passes");
    return reruns->broke ? -1 : series.tally.failures != 0;
}

static int inconclusive(struct reruns *reruns, int side, struct tally tally)
{
    const struct recorded *job = reruns->factors->sides[side];
    error_format(
        reruns->err, 0,
        "job %s no longer ends as it did: run again, it showed the failure %u times in %u\n"
        "'rrun repro %s@%s' says what has changed on the runner, and what was not recorded",
        job->job, tally.failures, tally.runs, job->job, job->address);
    return RERUNS_INCONCLUSIVE;
}

static int search(struct reruns *reruns, bool *causes)
{
    struct finding *finding = reruns->finding;
    size_t count = reruns->factors->list.count;
    memset(causes, true, count);
    struct tally until = { LARGER(BASELINE_RUNS_MAX, finding->repeats),
                           finding->repeats ? 1 : BASELINE_FAILURES };
    if (!reruns->call->options.quiet)
        say("running both jobs again, and then mixtures of their %zu differences", count);
    finding->baseline = run_series(reruns, causes, until).tally;
    if (reruns->broke)
        return -1;
    if (!finding->baseline.failures)
        return inconclusive(reruns, SIDE_FAILING, finding->baseline);
    if (!finding->repeats)
        finding->repeats = runs_to_rule_out(tally_interval(finding->baseline).low, REPEATS_MAX);

    memset(causes, false, count);
    struct series passing = run_series(reruns, causes, (struct tally){ finding->repeats, 1 });
    if (reruns->broke)
        return -1;
    if (passing.tally.failures || passing.other_ends == passing.tally.runs)
        return inconclusive(reruns, SIDE_PASSING, passing.tally);
    return minimize(count, try_mixture, reruns, causes);
}

static int connect_runners(struct reruns *reruns)
{
    struct call *call = reruns->call;
    const struct recorded *const *sides = reruns->factors->sides;
    bool apart = !string_is(sides[0]->host, sides[1]->host);
    replay_use_hosts(call, (const char *[]){ sides[0]->address, sides[1]->address, NULL });
    for (int side = 0; side < 2; side++) {
        if (apart && spool_download(&reruns->spool, call, sides[side], reruns->err) < 0)
            return -1;
    }
    reruns->planner = call_new_planner(call, false, reruns->err);
    if (reruns->planner)
        reruns->dispatch = call_new_dispatch(call, NULL, reruns->planner,
                                             &(struct dispatch_settings){ 0 }, reruns->err);
    return reruns->dispatch ? 0 : -1;
}

int reruns_minimize(struct call *call, struct factors *factors, unsigned repeats,
                    struct finding *ret, struct error *err)
{
    *ret = (struct finding){ arena_new(&factors->arena, bool, factors->list.count),
                             .repeats = repeats };
    struct reruns reruns = { call, factors, .finding = ret, .err = err };
    int result = connect_runners(&reruns) < 0 ? -1 : search(&reruns, ret->causes);
    if (reruns.dispatch)
        dispatch_free(reruns.dispatch);
    if (reruns.planner)
        planner_free(reruns.planner);
    spool_remove(&reruns.spool);
    return result;
}
