/* Runs `rrun why`'s reasoning on simulated failures whose causes are planted. RRUN_WHY_SEEDS sets
 * how many benchmarks of 500 tests are played. */
#include "controller/debug/why/inquiry.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum {
    TESTS = 500,
    SUSPECTS_MAX = 200,
    GROUPS_MAX = 6,
    FINDINGS = WHY_ALWAYS + 1
};

/* A failure, and the truth about it. */
struct world {
    unsigned short random[3];
    enum why_finding cause;
    bool is_cache; /* the device's kept kernels are the cause */
    double rate, background;
    bool guilty[SUSPECTS_MAX];
    size_t guilty_count;
    unsigned sick_places; /* a bit for each other place that fails alike */
    unsigned lost_places;
    enum {
        TWINS_ALIKE,
        TWINS_IMMUNE,
        TWINS_SICK,
        TWINS_BUSY
    } twins;
    size_t differences[INQUIRY_PASSES];
    struct inquiry_facts facts;
    bool members[GROUPS_MAX][SUSPECTS_MAX];
    const bool *groups[GROUPS_MAX];
};

static size_t below(struct world *world, size_t limit)
{
    return (size_t)(erand48(world->random) * (double)limit);
}

static void plant(struct world *world, size_t first, size_t count, bool as_pair)
{
    world->guilty_count = as_pair && count > 1 ? 2 : 1;
    for (size_t planted = 0; planted < world->guilty_count;) {
        size_t suspect = first + below(world, count);
        planted += !world->guilty[suspect];
        world->guilty[suspect] = true;
    }
}

/* Whatever the cause, each test has innocent suspects of the other kinds too. */
static void make_world(struct world *world, unsigned seed, enum why_finding cause, double rate)
{
    /* Seeds that lie close together would begin with much the same numbers. */
    seed = (seed ^ seed >> 7) * 2654435761U;
    *world = (struct world){ { 0x330e, (unsigned short)seed, (unsigned short)(seed >> 16) },
                             cause,
                             .rate = rate };
    struct inquiry_facts *facts = &world->facts;
    size_t group_size = 1 + below(world, 3);
    facts->groups = world->groups;
    facts->group_count = below(world, GROUPS_MAX) + (cause == WHY_NEIGHBOUR);
    facts->neighbour_count = facts->group_count * group_size;
    for (size_t i = 0; i < facts->group_count; i++) {
        memset(world->members[i] + i * group_size, true, group_size);
        world->groups[i] = world->members[i];
    }
    facts->earlier_count =
        cause == WHY_ORDER || below(world, 2) ? 1 + below(world, SUSPECTS_MAX) : 0;
    facts->place_count = below(world, 4) + (cause == WHY_DEVICE);
    facts->has_last_pass = cause == WHY_CHANGED || below(world, 2);
    facts->suspects_device = below(world, 2);
    facts->twin_count = (unsigned)below(world, SMALLER(facts->place_count, INQUIRY_TWINS_MAX) + 1);
    facts->was_warm = !below(world, 4);
    world->differences[PASS_LAST] = 1 + below(world, 30);
    size_t between_places = 1 + below(world, 4);
    for (size_t i = PASS_AT_PLACE; i < INQUIRY_PASSES; i++)
        world->differences[i] = between_places;

    bool as_pair = !below(world, 5);
    if (cause == WHY_NEIGHBOUR)
        plant(world, below(world, facts->group_count) * group_size, group_size, as_pair);
    if (cause == WHY_ORDER)
        plant(world, 0, facts->earlier_count, as_pair);
    if (cause == WHY_CHANGED)
        plant(world, 0, world->differences[PASS_LAST], as_pair);
    if (cause != WHY_DEVICE)
        return;
    world->is_cache = facts->was_warm && below(world, 2);
    if (!world->is_cache)
        plant(world, 0, between_places, as_pair);
    world->sick_places = (unsigned)below(world, 16) & ~(1U << below(world, facts->place_count));
}

static bool takes_all_guilty(const struct world *world, struct experiment experiment)
{
    size_t taken = 0;
    for (size_t i = 0; i < experiment.count; i++)
        taken += experiment.taken[i] && world->guilty[i];
    return taken == world->guilty_count;
}

static bool has_cause(const struct world *world, struct experiment experiment)
{
    enum experiment_kind kind = experiment.kind;
    bool is_last_pass = kind == EXPERIMENT_MIXED && experiment.index == PASS_LAST;
    if (experiment.twin && (world->twins != TWINS_ALIKE || world->cause == WHY_DEVICE))
        return world->twins == TWINS_SICK;
    switch (world->cause) {
    case WHY_NEIGHBOUR:
        return kind == EXPERIMENT_BESIDE && takes_all_guilty(world, experiment);
    case WHY_ORDER:
        return kind == EXPERIMENT_AFTER && takes_all_guilty(world, experiment);
    case WHY_CHANGED:
        return !is_last_pass || takes_all_guilty(world, experiment);
    case WHY_DEVICE:
        if (kind == EXPERIMENT_ELSEWHERE)
            return world->sick_places >> experiment.index & 1;
        if (world->is_cache)
            return kind != EXPERIMENT_COLD;
        return kind != EXPERIMENT_MIXED || is_last_pass || takes_all_guilty(world, experiment);
    default:
        return world->cause != WHY_UNKNOWN;
    }
}

static void carry_out(struct world *world, struct notebook *notebook, struct want want)
{
    struct page *page = notebook_open(notebook, want.experiment);
    if (want.experiment.kind == EXPERIMENT_ELSEWHERE &&
        world->lost_places >> want.experiment.index & 1)
        page->trouble = "lost";
    if (want.experiment.twin && world->twins == TWINS_BUSY)
        page->trouble = "busy";
    assert_false(want_is_met(want, page));
    double rate = has_cause(world, want.experiment) ? world->rate : world->background;
    while (!page->trouble && !want_is_met(want, page))
        array_push(&page->runs, erand48(world->random) < rate ? SEEN_FAILURE : SEEN_PASS);
}

struct played {
    enum why_finding finding;
    bool is_right, accuses_wrongly;
    unsigned runs;
};

/* Stops after `budget` runs, as at the time limit. */
static struct played play(struct world *world, unsigned budget)
{
    struct notebook notebook = { 0 };
    auto_arena struct arena arena = { 0 };
    struct inquiry_step step;
    for (;; arena_clear(&arena)) {
        step = inquiry_next(&world->facts, &notebook, &arena);
        int pass = step.pass_to_compare;
        if (pass >= 0)
            world->facts.passes[pass] = (struct pass_comparison){ true, world->differences[pass] };
        else if (!step.want_count || notebook_count_runs(&notebook) >= budget)
            break;
        for (size_t i = 0; i < step.want_count; i++)
            carry_out(world, &notebook, step.wants[i]);
    }
    struct explanation found = step.explanation;
    struct played played = { found.finding, .runs = notebook_count_runs(&notebook) };
    size_t named = experiment_count_taken(found.culprits);
    bool has_a_cause = found.finding >= WHY_NEIGHBOUR && found.finding <= WHY_CHANGED;
    played.accuses_wrongly = has_a_cause && found.finding != world->cause;
    /* To name the runner that holds a bad cache is not the right answer, but it is true. */
    for (size_t i = 0; i < found.culprits.count && !world->is_cache; i++)
        played.accuses_wrongly |= found.culprits.taken[i] && !world->guilty[i];
    played.is_right = found.finding == world->cause && !played.accuses_wrongly &&
                      named == world->guilty_count &&
                      world->is_cache == (found.control.kind == EXPERIMENT_COLD);
    notebook_clear(&notebook);
    return played;
}

struct score {
    ARRAY(unsigned) runs;
    unsigned right, accusations;
};

static int by_value(const void *a, const void *b)
{
    return (int)*(const unsigned *)a - (int)*(const unsigned *)b;
}

static void add_to_score(struct score *score, struct played played)
{
    array_push(&score->runs, played.runs);
    score->right += played.is_right;
    score->accusations += played.accuses_wrongly;
}

/* Frees the score's list. */
static void print_score(const char *cause, const char *shows, struct score *score)
{
    size_t count = score->runs.count;
    array_sort(&score->runs, by_value);
    if (count)
        printf("%-10s %-12s %7zu tests, %7.3f%% right, %u wrongly accuse, median %3u runs, 9 in 10 "
               "within %u\n",
               cause, shows, count, 100.0 * score->right / (double)count, score->accusations,
               score->runs.items[count / 2], score->runs.items[count * 9 / 10]);
    free(score->runs.items);
}

static unsigned count_seeds(void)
{
    const char *seeds = getenv("RRUN_WHY_SEEDS");
    return seeds ? (unsigned)strtoul(seeds, NULL, 10) : 1;
}

/* One in three causes shows only one time in four. So do half of the flakes. */
static void test_500_planted_causes_are_found(void **state)
{
    (void)state;
    static const double flake_rates[] = { 0.25, 0.1, 0.25, 0.5, 0.25, 0.75 };
    struct score all = { 0 }, scores[FINDINGS][2] = { 0 };
    for (unsigned seed = 0; seed < count_seeds(); seed++) {
        unsigned right_before = all.right;
        for (unsigned i = 0; i < TESTS; i++) {
            enum why_finding cause = i % FINDINGS;
            bool is_rare = cause >= WHY_NEIGHBOUR && cause <= WHY_CHANGED && i % 3 == 0;
            double rate = cause == WHY_FLAKY ? flake_rates[i % COUNT_OF(flake_rates)]
                          : is_rare          ? 0.25
                                             : 1;
            struct world world;
            make_world(&world, seed * TESTS + i, cause, rate);
            struct played played = play(&world, UINT32_MAX);
            add_to_score(&all, played);
            add_to_score(&scores[cause][is_rare], played);
        }
        assert_in_range(all.right - right_before, TESTS * 95 / 100, TESTS);
    }
    for (enum why_finding cause = 0; cause <= WHY_ALWAYS; cause++) {
        print_score(why_finding_name(cause), "", &scores[cause][0]);
        print_score(why_finding_name(cause), "1 time in 4", &scores[cause][1]);
    }
    print_score("all", "", &all);
    assert_in_range(all.accusations, 0, count_seeds() / 20);
}

static void test_plain_flakes_are_not_accused(void **state)
{
    (void)state;
    struct score score = { 0 };
    for (unsigned i = 0; i < count_seeds() * 2000; i++) {
        struct world world;
        make_world(&world, ~i, WHY_FLAKY, 0.05 + 0.9 * (i % 100) / 100);
        add_to_score(&score, play(&world, UINT32_MAX));
    }
    print_score("flaky", "5% to 95%", &score);
    assert_in_range(score.accusations, 0, count_seeds() / 5);
}

static void test_a_cause_is_found_in_a_test_that_also_flakes(void **state)
{
    (void)state;
    struct score score = { 0 };
    for (unsigned i = 0; i < count_seeds() * 200; i++) {
        struct world world;
        make_world(&world, i, WHY_NEIGHBOUR + i % 4, 0.9);
        world.background = 0.05;
        add_to_score(&score, play(&world, UINT32_MAX));
    }
    print_score("causes", "90% over 5%", &score);
    assert_true(score.right * 100ULL >= score.runs.count * 85);
    assert_in_range(score.accusations, 0, count_seeds() / 20);
}

static void test_an_inquiry_that_is_cut_short_claims_nothing_wrong(void **state)
{
    (void)state;
    for (unsigned i = 0; i < 400; i++) {
        struct world world;
        make_world(&world, i, WHY_NEIGHBOUR + i % 4, 1);
        struct played played = play(&world, i / 4);
        assert_false(played.accuses_wrongly);
        assert_true(played.finding == WHY_UNKNOWN || played.finding == world.cause);
    }
}

static void test_a_place_that_is_lost_holds_up_no_other(void **state)
{
    (void)state;
    struct world world;
    make_world(&world, 1, WHY_DEVICE, 1);
    world.facts.place_count = 3;
    world.sick_places = 0;
    world.lost_places = 3;
    assert_true(play(&world, UINT32_MAX).is_right);
}

static void test_twins_that_are_unlike_the_device_change_no_finding(void **state)
{
    (void)state;
    static const enum why_finding causes[] = { WHY_NEIGHBOUR, WHY_ORDER, WHY_CHANGED };
    for (unsigned i = 0; i < 360; i++) {
        struct world world;
        make_world(&world, i, causes[i % 3], 1);
        world.twins = i / 3 % 4;
        world.facts.twin_count = 1 + i % INQUIRY_TWINS_MAX;
        assert_true(play(&world, UINT32_MAX).is_right);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_500_planted_causes_are_found),
        cmocka_unit_test(test_plain_flakes_are_not_accused),
        cmocka_unit_test(test_a_cause_is_found_in_a_test_that_also_flakes),
        cmocka_unit_test(test_an_inquiry_that_is_cut_short_claims_nothing_wrong),
        cmocka_unit_test(test_a_place_that_is_lost_holds_up_no_other),
        cmocka_unit_test(test_twins_that_are_unlike_the_device_change_no_finding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
