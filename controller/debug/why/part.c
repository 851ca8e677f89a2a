#include "controller/debug/why/part.h"

enum {
    PRIORITY_BELOW_USUAL = 10
};

void placement_claim_no_memory(struct placement *placement)
{
    placement->gpu_memory_bytes = 1;
    placement->gpu_millionths = 0;
}

const struct framework *start_drop_cases(Rrun__Start *start)
{
    const struct framework *framework = start_framework(start);
    if (framework) {
        start->n_arguments -= start->cases->words;
        start->cases = NULL;
        start->has_input = false;
    }
    return framework;
}

/* The stage keeps the last case to its own timeout. 0 is no limit. */
static uint64_t whole_timeout_ms(const struct timed_case *cases, size_t count)
{
    uint64_t whole_ms = cases->test->framework->setup_timeout_ms;
    for (size_t i = 0; i < count; i++) {
        if (!cases[i].timeout_ms)
            return 0;
        whole_ms += cases[i].timeout_ms;
    }
    return whole_ms;
}

static void name_cases(struct part *part, const struct timed_case *cases, size_t count,
                       const struct planner *planner, struct arena *arena)
{
    const struct framework *framework = part->test->framework;
    Rrun__Start *start = part->job.start;
    part->cases = arena_new(arena, const struct test *, count);
    for (; part->case_count < count; part->case_count++)
        part->cases[part->case_count] = cases[part->case_count].test;
    part->case_timeout_ms = cases[count - 1].timeout_ms;

    auto_strings struct strings words = { 0 }, arguments = { 0 };
    framework->name_cases(
        &(struct case_order){ part->cases, count,
                              framework->has_report ? ORDER_WITH_REPORT : ORDER_MARKED },
        &words);
    message_get_list(start, arguments, &arguments);
    strings_add_all(&arguments, &words);
    message_set_list(start, arguments, arena, &arguments);
    struct plan_request named = { .plain_words = strings_list(&words) };
    request_set_cases(
        &named, framework,
        count > 1 ? NULL : case_describe(part->test, part->case_timeout_ms, planner, arena), arena);
    start->cases = named.cases;

    start->limits = replay_copy_limits(start, arena);
    start->limits->timeout_ms = whole_timeout_ms(cases, count);
    start->merge_output = count > 1;
}

struct part part_make(struct replay job, const struct timed_case *cases, size_t count,
                      const struct planner *planner, struct arena *arena)
{
    struct part part = { job, cases[count - 1].test };
    Rrun__Start *start = part.job.start = arena_copy(arena, job.start, sizeof *job.start);
    start->name = bytes_of(part.test->name);
    start->priority = SMALLER(start->priority, 0) - PRIORITY_BELOW_USUAL;
    start->in_suite = start->returns_nothing = true;
    start->n_apart = 0;
    start->core = false;
    if (part.test->kind == TEST_CASE)
        name_cases(&part, cases, count, planner, arena);
    return part;
}
