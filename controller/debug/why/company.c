#include "controller/debug/why/company.h"

#include "controller/debug/records/layered.h"

#include <stdlib.h>

enum {
    /* The controller times cases by their marks' arrival, and the runner times jobs. */
    CASE_SLACK_MS = 50
};

struct neighbour_job {
    struct recorded recorded;
    const char *name;
    struct replay replay;
    const struct framework *framework;
};

/* A neighbour's job, or one case of it. */
struct suspect {
    const struct neighbour_job *job;
    const Rrun__Case *as_case; /* may be NULL */
    bool is_one_of_many;
    struct span span; /* since the failure's test began */
    int64_t late_ms;  /* how long before that test's end it ended */
    uint64_t memory_bytes;
};

struct suspects {
    struct suspect *items;
    size_t count, capacity;
};

/* Another call's job may be another user's. It gets none of this call's variables, and no more
 * freedom than the failure had or the call asks for. */
static void prepare(struct neighbour_job *job, const struct why_sources *sources,
                    const struct recorded *failure)
{
    const Rrun__Record *record = job->recorded.record;
    const Rrun__Start *usual = failure->record->start;
    struct planner *planner = sources->reruns.planner;
    struct arena *arena = &job->recorded.arena;
    struct replay_settings settings = {
        sources->reruns.replay.plan, .typed.secrets = sources->reruns.replay.typed.secrets,
        .scope = record->start->caller == usual->caller ? CALL_FILLS_GAPS : CALL_GIVES_NOTHING
    };
    auto_free char *name = recorded_name(record);
    job->name = arena_strdup(arena, name);
    Rrun__Start *start = replay_start(&settings, planner, &job->recorded, NULL, arena);
    start->merge_output = record->start->merge_output;
    if (replay_is_looser(start, usual))
        replay_confine(&settings, start, NULL);
    if (record->n_cases || (start->cases && start->cases->only))
        job->framework = start_drop_cases(start);
    job->replay = (struct replay){
        start, replay_files_in_scope(settings.scope, planner, start, record->tree, NULL, arena),
        replay_own_place(&settings, &job->recorded)
    };
}

static int check_job(const struct recorded *job, const struct recorded *failure, struct error *err)
{
    bool timed_out = ending_of(job->record->exit).kind == ENDING_TIMED_OUT;
    if (record_hung_device(job->record) || (timed_out && failure->record->exit->disturbed))
        return error_set(err, 0, "it hung the device, and would do so again for all of its users");
    return job->record->n_cases ? 0 : replay_check_has_cases(job, err);
}

static const struct neighbour_job *open_job(struct company *company,
                                            const struct why_sources *sources,
                                            const struct recorded *failure,
                                            const Rrun__Neighbour *neighbour)
{
    struct neighbour_job *job = arena_new(&company->arena, struct neighbour_job, 1);
    array_push(&company->jobs, job);
    struct error err;
    if (why_sources_open_job(sources, failure->host, text_of(neighbour->job), NULL, &job->recorded,
                             &err) == 0 &&
        check_job(&job->recorded, failure, &err) == 0) {
        prepare(job, sources, failure);
        return job;
    }
    strings_format(&company->troubles, "its neighbour %s was not tried: %.*s",
                   text_of(neighbour->name.len ? neighbour->name : neighbour->job),
                   (int)strcspn(err.text, "\n"), err.text);
    return NULL;
}

static bool overlap(struct span a, struct span b, int64_t slack_ms)
{
    return a.from_ms <= b.to_ms + slack_ms && b.from_ms <= a.to_ms + slack_ms;
}

static void add_candidate(struct suspects *out, struct suspect candidate, struct span own)
{
    if (!overlap(candidate.span, own, CASE_SLACK_MS))
        return;
    candidate.late_ms = LARGER(own.to_ms - CASE_SLACK_MS - candidate.span.to_ms, 0);
    candidate.span.from_ms -= own.from_ms;
    candidate.span.to_ms -= own.from_ms;
    array_push(out, candidate);
}

/* A record comes from a runner, and sums of its times must not overflow. */
static struct span span_of(const Rrun__Neighbour *neighbour)
{
    return (struct span){ (int32_t)neighbour->from_ms, (int32_t)neighbour->to_ms };
}

static void add_candidates(struct suspects *out, const struct neighbour_job *job,
                           const Rrun__Neighbour *neighbour, struct span own)
{
    const Rrun__Record *record = job->recorded.record;
    struct suspect candidate = { job, job->framework ? record->start->cases->only : NULL,
                                 .span = span_of(neighbour) };
    candidate.memory_bytes = record->exit->gpu_memory ? record->exit->gpu_memory->peak_bytes : 0;
    if (!job->framework || candidate.as_case) {
        add_candidate(out, candidate, own);
        return;
    }
    candidate.is_one_of_many = true;
    for (size_t i = 0; i < record->n_cases; i++) {
        candidate.as_case = record->cases[i];
        candidate.span =
            (struct span){ span_of(neighbour).from_ms + (int32_t)candidate.as_case->from_ms,
                           span_of(neighbour).from_ms + (int32_t)candidate.as_case->to_ms };
        add_candidate(out, candidate, own);
    }
}

/* A test mostly ends soon after what makes it fail. */
static int by_likelihood(const void *a, const void *b)
{
    const struct suspect *left = a, *right = b;
    if (left->late_ms != right->late_ms)
        return left->late_ms < right->late_ms ? -1 : 1;
    if (left->memory_bytes != right->memory_bytes)
        return left->memory_bytes > right->memory_bytes ? -1 : 1;
    int64_t longer_ms =
        (right->span.to_ms - right->span.from_ms) - (left->span.to_ms - left->span.from_ms);
    return (longer_ms > 0) - (longer_ms < 0);
}

static const char *name_of(const struct suspect *candidate)
{
    return candidate->as_case ? text_of(candidate->as_case->test) : candidate->job->name;
}

static struct extra make_extra(const struct suspect *candidate, const struct planner *planner,
                               struct arena *arena)
{
    const struct neighbour_job *job = candidate->job;
    struct test whole = { .name = name_of(candidate), .traits = &test_plain_traits };
    struct timed_case timed = { candidate->as_case
                                    ? case_to_test(candidate->as_case, job->framework, arena)
                                    : arena_copy(arena, &whole, sizeof whole),
                                candidate->as_case ? candidate->as_case->timeout_ms : 0 };
    return (
        struct extra){ part_make(job->replay, &timed, 1, planner, arena),
                       job->recorded.record->start->in_suite, candidate->span.from_ms,
                       candidate->is_one_of_many
                           ? (uint64_t)LARGER(candidate->span.to_ms - candidate->span.from_ms, 0)
                           : job->recorded.record->exit->duration_us / 1000,
                       candidate->is_one_of_many };
}

static bool is_within(const bool *group, const bool *other, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (group[i] && !other[i])
            return false;
    return true;
}

/* Those that ran when one of them began, or when the test did. */
static const bool *group_around(const struct suspects *chosen, size_t first, size_t room,
                                struct arena *arena)
{
    bool *group = arena_new(arena, bool, chosen->count);
    int64_t moment_ms = LARGER(chosen->items[first].span.from_ms, 0);
    group[first] = true;
    for (size_t i = 0, size = 1; i < chosen->count && size < room; i++) {
        const struct suspect *other = &chosen->items[i];
        if (other->job != chosen->items[first].job && other->span.from_ms <= moment_ms &&
            moment_ms < other->span.to_ms)
            size += group[i] = true;
    }
    return group;
}

static void make_groups(struct company *company, const struct suspects *chosen, size_t room)
{
    const bool **all = arena_new(&company->arena, const bool *, chosen->count);
    for (size_t i = 0; i < chosen->count; i++)
        all[i] = group_around(chosen, i, room, &company->arena);
    for (size_t i = 0; i < chosen->count; i++) {
        bool is_needless = false;
        for (size_t j = 0; j < chosen->count; j++)
            is_needless |= is_within(all[i], all[j], chosen->count) &&
                           (j < i || !is_within(all[j], all[i], chosen->count));
        if (!is_needless)
            array_push(&company->groups, all[i]);
    }
}

/* Keeps the likeliest, with each name once. */
static void choose(struct company *company, struct suspects *candidates)
{
    array_sort(candidates, by_likelihood);
    size_t kept = 0;
    array_each(candidate, candidates) {
        bool is_new = true;
        for (size_t i = 0; i < kept; i++)
            is_new &= !string_is(name_of(&candidates->items[i]), name_of(candidate));
        if (is_new && kept == NEIGHBOURS_TRIED_MAX)
            company->left_out++;
        else if (is_new)
            candidates->items[kept++] = *candidate;
    }
    candidates->count = kept;
}

void company_find(struct company *company, const struct why_sources *sources,
                  const struct recorded *failure, struct span span, size_t room)
{
    const Rrun__Record *record = failure->record;
    struct suspects candidates = { 0 };
    /* The record has the latest first. */
    for (size_t i = 0; i < record->n_neighbours && !*sources->is_stopped; i++) {
        const Rrun__Neighbour *neighbour = record->neighbours[i];
        if (!overlap(span_of(neighbour), span, CASE_SLACK_MS))
            continue;
        bool fits = room && company->jobs.count < NEIGHBOURS_TRIED_MAX;
        const struct neighbour_job *job =
            fits ? open_job(company, sources, failure, neighbour) : NULL;
        company->left_out += !fits;
        if (job)
            add_candidates(&candidates, job, neighbour, span);
    }
    choose(company, &candidates);
    array_each(candidate, &candidates) {
        struct extra extra = make_extra(candidate, sources->reruns.planner, &company->arena);
        placement_claim_no_memory(&extra.part.job.placement);
        array_push(&company->list, extra);
    }
    make_groups(company, &candidates, room);
    free(candidates.items);
}

void company_clear(struct company *company)
{
    array_each(job, &company->jobs) {
        if ((*job)->replay.inputs)
            inputs_release((*job)->replay.inputs);
        recorded_clear(&(*job)->recorded);
    }
    free(company->jobs.items);
    free(company->list.items);
    free(company->groups.items);
    strings_clear(&company->troubles);
    arena_clear(&company->arena);
}
