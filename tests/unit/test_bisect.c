/* Plays the search against simulated pools. RRUN_BISECT_SEEDS sets how many seeds each case takes,
 * and has the rates and the median numbers of runs printed. */
#include "controller/debug/bisect/search.h"

#include "base/memory.h"

#include <setjmp.h>
#include <stdlib.h>

#include <cmocka.h>

enum {
    VERSIONS = 32,
    SHARES_MAX = 64,
    RUNS_MAX = 200
};

/* Sets of versions have one bit for each. */
struct world {
    size_t versions, first_bad;
    double rate;
    size_t worse_from; /* unless 0, those from here on always fail */
    double stray_rate; /* of good versions */
    uint32_t unable, unalike;
    size_t places, shares;
    uint32_t immune_places, skipping_places;
    double failure_time; /* a pass takes about 1 */
    unsigned runs_max;
    uint64_t random;
};

struct played {
    struct search_answer answer;
    unsigned runs, passes[VERSIONS], failures[VERSIONS], others[VERSIONS];
    double time;
};

struct share {
    bool is_busy;
    struct search_run run;
    enum run_end end;
    double ends_at;
};

/* SplitMix64. */
static double roll(struct world *world)
{
    uint64_t z = world->random += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return (double)((z ^ z >> 31) >> 11) / (double)(1ULL << 53);
}

static size_t pick(struct world *world, size_t least, size_t most)
{
    return least + (size_t)(roll(world) * (double)(most - least + 1));
}

static enum run_end end_in(struct world *world, size_t place, size_t version)
{
    if (world->unable >> version & 1 || world->skipping_places >> place & 1)
        return RUN_UNABLE;
    if (world->unalike >> version & 1)
        return RUN_FAILED;
    double rate = world->immune_places >> place & 1                   ? 0
                  : world->worse_from && version >= world->worse_from ? 1
                  : version >= world->first_bad                       ? world->rate
                                                                      : world->stray_rate;
    return roll(world) < rate ? RUN_CRASHED : RUN_PASSED;
}

/* Starts what the search asks for, and gives the share whose run ends first, or NULL. */
static struct share *fill(struct world *world, struct search *search, struct share *shares,
                          double now)
{
    struct share *first = NULL;
    for (size_t i = 0; i < world->places * world->shares; i++) {
        struct share *share = &shares[i];
        if (!share->is_busy && search_begin_run(search, i % world->places, &share->run)) {
            assert_true(share->run.version < world->versions);
            share->is_busy = true;
            share->end = end_in(world, i % world->places, share->run.version);
            share->ends_at = now + (share->end == RUN_CRASHED ? world->failure_time : 1) *
                                       (0.9 + roll(world) / 5);
        }
        if (share->is_busy && search_has_enough(search) && !search_awaits(search, share->run.id)) {
            share->end = RUN_DROPPED;
            share->ends_at = now;
        }
        if (share->is_busy && (!first || share->ends_at < first->ends_at))
            first = share;
    }
    return first;
}

/* Whatever the world, a claim must rest on runs. */
static void check_claim(const struct world *world, const struct played *played)
{
    const struct search_answer *answer = &played->answer;
    if (answer->finding == SEARCH_OLDEST_FAILS)
        assert_true(played->failures[answer->bad] + played->others[answer->bad]);
    if (answer->finding != SEARCH_FOUND && answer->finding != SEARCH_RANGE)
        return;
    assert_true(answer->good < answer->bad && answer->bad < world->versions);
    assert_int_equal(answer->finding == SEARCH_FOUND, answer->bad == answer->good + 1);
    assert_true(answer->certainty >= SEARCH_CERTAINTY && answer->certainty <= 1);
    assert_true(played->failures[answer->bad] + played->others[answer->bad]);
    assert_true(played->passes[answer->good] && played->failures[answer->alike]);
    for (size_t i = 0; i <= answer->good; i++)
        assert_int_equal(played->failures[i], 0);
    for (size_t i = answer->good + 1; i < answer->bad; i++)
        assert_true(world->unable >> i & 1);
    size_t oldest = 0;
    while ((world->unable | world->unalike) >> oldest & 1)
        oldest++;
    assert_true(played->passes[oldest]);
}

static struct played play(struct world *world)
{
    struct search *search = search_new(world->versions, world->places, world->runs_max);
    struct share shares[SHARES_MAX] = { 0 }, *next;
    struct played played = { 0 };
    while ((next = fill(world, search, shares, played.time))) {
        search_end_run(search, next->run.id, next->end);
        next->is_busy = false;
        played.time = next->ends_at;
        played.runs += next->end != RUN_DROPPED;
        played.passes[next->run.version] += next->end == RUN_PASSED;
        played.failures[next->run.version] += next->end == RUN_CRASHED;
        played.others[next->run.version] += next->end == RUN_FAILED;
        assert_true(played.runs <=
                    (world->versions + world->places) * (world->runs_max + SHARES_MAX));
    }
    played.answer = search_answer(search);
    search_free(search);
    check_claim(world, &played);
    return played;
}

static const struct world plain = { .versions = VERSIONS,
                                    .rate = 1,
                                    .places = 1,
                                    .shares = 1,
                                    .failure_time = 1,
                                    .runs_max = RUNS_MAX };

static unsigned seed_count(void)
{
    const char *given = getenv("RRUN_BISECT_SEEDS");
    return given ? (unsigned)strtoul(given, NULL, 10) : 300;
}

static int compare_numbers(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static double median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_numbers);
    return values[count / 2];
}

struct score {
    double right, wrong; /* the shares of seeds that named a version */
    double runs, time;   /* medians */
};

/* Each seed has a first bad version of its own, unless all are bad. */
static struct score score_of(const char *title, struct world world, bool all_are_bad)
{
    unsigned seeds = seed_count();
    auto_free double *runs = xalloc(seeds * sizeof *runs), *times = xalloc(seeds * sizeof *times);
    struct score score = { 0 };
    for (unsigned seed = 0; seed < seeds; seed++) {
        world.random = (uint64_t)seed << 32;
        world.first_bad = all_are_bad ? 0 : pick(&world, 1, VERSIONS - 1);
        struct played played = play(&world);
        if (played.answer.finding == SEARCH_FOUND)
            *(played.answer.bad == world.first_bad ? &score.right : &score.wrong) += 1.0 / seeds;
        runs[seed] = played.runs;
        times[seed] = played.time;
    }
    score.runs = median(runs, seeds);
    score.time = median(times, seeds);
    if (getenv("RRUN_BISECT_SEEDS"))
        print_message("%s: %.2f%% right, %.2f%% wrong, %.0f runs in the time of %.0f\n", title,
                      score.right * 100, score.wrong * 100, score.runs, score.time);
    return score;
}

static struct world flaky(double rate, size_t places, size_t shares)
{
    struct world world = plain;
    world.rate = rate;
    world.places = places;
    world.shares = shares;
    return world;
}

static void a_steady_failure_is_always_found_in_few_runs(void **state)
{
    (void)state;
    struct world world = plain;
    for (world.versions = 2; world.versions <= VERSIONS; world.versions++) {
        for (world.first_bad = 1; world.first_bad < world.versions; world.first_bad++) {
            struct played played = play(&world);
            assert_int_equal(played.answer.finding, SEARCH_FOUND);
            assert_int_equal(played.answer.bad, world.first_bad);
            assert_in_range(played.runs, 2, 32);
        }
    }
    assert_true(score_of("always", plain, false).wrong == 0);
}

static void a_flaky_failure_is_found(void **state)
{
    (void)state;
    struct score third = score_of("1 in 3", flaky(1.0 / 3, 1, 1), false);
    assert_true(third.right >= 0.98 && third.runs < 90);
    assert_true(score_of("9 in 10", flaky(0.9, 1, 1), false).right >= 0.98);
    assert_true(score_of("1 in 10", flaky(0.1, 1, 1), false).right >= 0.9);
}

static void more_devices_take_less_time(void **state)
{
    (void)state;
    struct score one = score_of("1 in 3", flaky(1.0 / 3, 1, 1), false),
                 eight = score_of("1 in 3, on 8 devices", flaky(1.0 / 3, 8, 1), false);
    assert_true(eight.right >= 0.98 && eight.time * 4 < one.time);
    assert_true(score_of("1 in 3, on 64 shares", flaky(1.0 / 3, 16, 4), false).right >= 0.98);
}

static void failures_may_end_long_before_or_after_passes(void **state)
{
    (void)state;
    struct world world = flaky(1.0 / 3, 4, 4);
    world.failure_time = 100;
    assert_true(score_of("hangs", world, false).right >= 0.98);
    world.failure_time = 0.01;
    assert_true(score_of("quick crashes", world, false).right >= 0.98);
}

static void passes_do_not_count_where_the_failure_never_shows(void **state)
{
    (void)state;
    struct world world = flaky(1, 8, 2);
    world.immune_places = 0x3f;
    world.skipping_places = 0x40;
    struct score score = score_of("always, on 1 device of 8", world, false);
    assert_true(score.wrong == 0 && score.right > 0.999);
    world.rate = 1.0 / 3;
    assert_true(score_of("1 in 3, on 1 device of 8", world, false).right >= 0.98);
}

static void no_version_is_named_if_the_ends_are_alike(void **state)
{
    (void)state;
    assert_true(score_of("all fail 1 in 3", flaky(1.0 / 3, 1, 1), true).wrong <= 0.02);
    struct world world = plain;
    struct played played = play(&world);
    assert_true(played.answer.finding == SEARCH_OLDEST_FAILS && played.runs == 2);
    world.first_bad = VERSIONS;
    played = play(&world);
    assert_int_equal(played.answer.finding, SEARCH_NEVER_FAILS);
    assert_true(played.passes[VERSIONS - 1] == RUNS_MAX && played.passes[0] == 1);
    world.unable = UINT32_MAX;
    assert_int_equal(play(&world).answer.finding, SEARCH_NOTHING_RUNS);
}

static void a_rare_failure_of_good_versions_is_seldom_blamed(void **state)
{
    (void)state;
    struct world world = flaky(0.5, 1, 1);
    world.stray_rate = 0.02;
    assert_true(score_of("1 in 2, and 1 in 50 before", world, false).wrong <= 0.03);
}

static uint32_t some_versions(struct world *world, double share)
{
    uint32_t set = 0;
    for (size_t i = 0; i < world->versions; i++)
        set |= (uint32_t)(roll(world) < share) << i;
    return set;
}

static void versions_that_cannot_run_are_stepped_over(void **state)
{
    (void)state;
    for (unsigned seed = 0; seed < seed_count(); seed++) {
        struct world world = plain;
        world.random = seed;
        world.shares = pick(&world, 1, 4);
        world.first_bad = pick(&world, 1, VERSIONS - 1);
        world.unable = some_versions(&world, roll(&world));
        size_t good = world.first_bad - 1, bad = world.first_bad;
        while (good != SEARCH_NONE && world.unable >> good & 1)
            good--;
        while (bad < VERSIONS && world.unable >> bad & 1)
            bad++;
        struct search_answer answer = play(&world).answer;
        if (bad == VERSIONS) {
            assert_int_equal(answer.finding,
                             good == SEARCH_NONE ? SEARCH_NOTHING_RUNS : SEARCH_NEVER_FAILS);
            continue;
        }
        assert_int_equal(answer.finding, good == SEARCH_NONE ? SEARCH_OLDEST_FAILS
                                         : bad == good + 1   ? SEARCH_FOUND
                                                             : SEARCH_RANGE);
        assert_true(answer.good == good && answer.bad == bad);
    }
}

static void another_failure_counts_only_if_no_good_version_follows(void **state)
{
    (void)state;
    struct world world = plain;
    world.first_bad = 20;
    world.unalike = 0x3ffff;
    struct search_answer answer = play(&world).answer;
    assert_true(answer.finding == SEARCH_FOUND && answer.bad == 20);
    world.unalike = 0xffc00;
    answer = play(&world).answer;
    assert_true(answer.finding == SEARCH_FOUND && answer.bad == 10 && answer.alike == 20);
}

/* play() checks each claim, and that the search ends. */
static void every_claim_rests_on_runs_in_any_world(void **state)
{
    (void)state;
    unsigned claims = 0;
    for (unsigned seed = 0; seed < seed_count() * 3; seed++) {
        struct world world = { .random = seed };
        world.versions = pick(&world, 2, VERSIONS);
        world.first_bad = pick(&world, 0, world.versions);
        world.worse_from = pick(&world, 0, world.versions * 3);
        world.rate = roll(&world);
        world.stray_rate = roll(&world) < 0.2 ? roll(&world) / 10 : 0;
        world.unable = some_versions(&world, roll(&world) / 3);
        world.unalike = some_versions(&world, roll(&world) / 5) & ~world.unable;
        /* The newest that runs decides which failure is sought. */
        uint32_t newest = 1U << (world.versions - 1) % VERSIONS;
        world.unable &= ~newest;
        world.unalike &= ~newest;
        world.places = pick(&world, 1, 6);
        world.shares = pick(&world, 1, 3);
        world.immune_places = (uint32_t)pick(&world, 0, 3);
        world.failure_time = roll(&world) * 3;
        world.runs_max = (unsigned)pick(&world, 1, 60);
        claims += play(&world).answer.finding == SEARCH_FOUND;
    }
    assert_true(claims > seed_count() / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_steady_failure_is_always_found_in_few_runs),
        cmocka_unit_test(a_flaky_failure_is_found),
        cmocka_unit_test(more_devices_take_less_time),
        cmocka_unit_test(failures_may_end_long_before_or_after_passes),
        cmocka_unit_test(passes_do_not_count_where_the_failure_never_shows),
        cmocka_unit_test(no_version_is_named_if_the_ends_are_alike),
        cmocka_unit_test(a_rare_failure_of_good_versions_is_seldom_blamed),
        cmocka_unit_test(versions_that_cannot_run_are_stepped_over),
        cmocka_unit_test(another_failure_counts_only_if_no_good_version_follows),
        cmocka_unit_test(every_claim_rests_on_runs_in_any_world),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
