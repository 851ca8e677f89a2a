#include "controller/debug/diff/reruns.h"

#include "base/log.h"
#include "controller/attempt/attempt.h"
#include "controller/debug/diff/minimize.h"
#include "controller/debug/records/layered.h"
#include "proto/ending.h"

#include <stdlib.h>

enum {
    BASELINE_FAILURES = 8,
    BASELINE_RUNS_MAX = 100,
    REPEATS_MAX = 500,
    PATIENCE_FACTOR = 10,
    PATIENCE_LEAST_MS = 60000
};

struct reruns {
    const struct rerun_setup *setup;
    const struct factors *factors;
    struct attempts attempts;
    struct finding *finding;
    struct error *err;
    bool is_alone; /* its runs share no device */
    bool broke;
};

/* The runs of one mixture. They go one after the other, so that none disturbs another. */
struct series {
    struct submission submission;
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

static bool ends_like(const Rrun__Exit *exit, const struct recorded *job)
{
    struct ending now = ending_of(exit), then = ending_of(job->record->exit);
    bool was_stopped = now.kind == ENDING_TIMED_OUT || now.kind == ENDING_OUT_OF_MEMORY;
    return now.kind == then.kind &&
           (was_stopped || (now.code == then.code && now.signal == then.signal));
}

/* A mixture that cannot even start is not the failure that is looked for. */
static void on_done(void *context, struct attempt *attempt, const struct outcome *outcome,
                    const struct verdict *verdict)
{
    (void)verdict;
    attempt_discard(attempt);
    struct series *series = context;
    struct reruns *reruns = series->reruns;
    const struct recorded *const *sides = reruns->factors->sides;
    bool ran = outcome->kind == OUTCOME_RAN;
    if (!ran && outcome->kind != OUTCOME_NOT_FOUND && outcome->kind != OUTCOME_NOT_EXECUTABLE) {
        error_format(reruns->err, 0, "cannot run a job again: %s", outcome->reason);
        reruns->broke = true;
        return;
    }
    /* One failure convicts a mixture, so it must not be that of a neighbour that hung the GPU. */
    if (ran && outcome->exit->disturbed && !reruns->is_alone &&
        !ends_like(outcome->exit, sides[SIDE_PASSING])) {
        reruns->is_alone = true;
        if (!reruns->setup->replay.plan.quiet)
            say("another job may have hung the device, so that run does not count, and the rest "
                "get the device alone");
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
        ending_of(failing).kind == ENDING_TIMED_OUT && limits
            ? limits->timeout_ms
            : LARGER(PATIENCE_LEAST_MS, failing->duration_us / 1000 * PATIENCE_FACTOR);
    return LARGER(least_ms, passing->duration_us / 1000 * PATIENCE_FACTOR);
}

struct replay reruns_mix(const struct rerun_setup *setup, const struct factors *factors,
                         const bool *taken, struct arena *arena)
{
    struct mixture mixture = factors_mix(factors, taken, arena);
    Rrun__Limits *limits = mixture.start.limits;
    uint64_t longest_ms = longest_timeout_ms(factors->sides);
    limits->timeout_ms = limits->timeout_ms ? SMALLER(limits->timeout_ms, longest_ms) : longest_ms;
    Rrun__Start *start =
        replay_start_mixed(&setup->replay, setup->planner, &mixture.start, factors->sides, arena);
    if (setup->spool && replay_is_looser(start, mixture.runner->record->start))
        replay_confine(&setup->replay, start, NULL);
    return (struct replay){ start,
                            replay_files_in_scope(setup->replay.scope, setup->planner, start,
                                                  &mixture.tree, setup->spool, arena),
                            replay_own_place(&setup->replay, mixture.runner) };
}

static struct series run_series(struct reruns *reruns, const bool *taken, struct tally until)
{
    static const struct attempt_handlers handlers = { .describe = describe, .on_done = on_done };
    static const struct test test = { .name = "rerun", .traits = &test_plain_traits };
    const struct rerun_setup *setup = reruns->setup;
    auto_arena struct arena arena = { 0 };
    struct replay mixed = reruns_mix(setup, reruns->factors, taken, &arena);
    struct series series = { { &reruns->attempts, &handlers, &test },
                             reruns,
                             { .start = mixed.start, .inputs = mixed.inputs } };
    while (!reruns->broke && series.tally.runs < until.runs &&
           series.tally.failures < until.failures) {
        mixed.placement.exclusive |= reruns->is_alone;
        attempts_submit(&series.submission, &mixed.placement, 0);
        dispatch_run(setup->dispatch);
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
    if (!reruns->broke && !reruns->setup->replay.plan.quiet)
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
    if (!reruns->setup->replay.plan.quiet)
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

int reruns_minimize(const struct rerun_setup *setup, struct factors *factors, unsigned repeats,
                    struct finding *ret, struct error *err)
{
    *ret = (struct finding){ arena_new(&factors->arena, bool, factors->list.count),
                             .repeats = repeats };
    struct reruns reruns = { setup, factors, { setup->dispatch }, .finding = ret, .err = err };
    return search(&reruns, ret->causes);
}
