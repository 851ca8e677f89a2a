/* `--batch auto` against every fixed size, on a model of a pool that takes the longest first. */
#include "controller/suite/run/sizes.h"

#include <setjmp.h>
#include <stdlib.h>

#include <cmocka.h>

enum {
    CASES_MAX = 2000,
    SLOTS_MAX = 64
};

struct world {
    size_t count;
    struct sizes_pool pool;
    double real_ms[CASES_MAX];
    struct sizes_case cases[CASES_MAX];
    size_t batches[CASES_MAX], batch_count;
};

struct job {
    size_t number;
    double expected_ms, real_ms;
};

static int longest_first(const void *left, const void *right)
{
    const struct job *a = left, *b = right;
    if (a->expected_ms != b->expected_ms)
        return a->expected_ms < b->expected_ms ? 1 : -1;
    return a->number < b->number ? -1 : 1;
}

/* Includes the listing, which every choice pays for. */
static double run_ms(const struct world *world)
{
    struct job jobs[CASES_MAX] = { 0 };
    for (size_t i = 0; i < world->count; i++) {
        struct job *job = &jobs[world->batches[i]];
        job->number = world->batches[i];
        job->expected_ms += (double)world->cases[i].expected_ms;
        job->real_ms += world->real_ms[i];
    }
    qsort(jobs, world->batch_count, sizeof *jobs, longest_first);
    double free_at[SLOTS_MAX] = { 0 }, end = 0;
    for (size_t i = 0; i < world->batch_count; i++) {
        double *first = free_at;
        for (size_t slot = 0; slot < world->pool.slots; slot++)
            first = free_at[slot] < *first ? &free_at[slot] : first;
        *first += (double)world->pool.start_ms + jobs[i].real_ms;
        end = LARGER(end, *first);
    }
    return (double)world->pool.start_ms + end;
}

static void choose(struct world *world)
{
    world->batch_count =
        sizes_choose(world->cases, world->count, world->pool, world->batches).batches;
}

static double against_best_fixed_size(struct world *world)
{
    choose(world);
    double ours = run_ms(world), best = 1e18;
    for (size_t size = 1; size <= world->count; size += 1 + size / 20) {
        for (size_t i = 0; i < world->count; i++)
            world->batches[i] = i / size;
        world->batch_count = (world->count + size - 1) / size;
        double fixed = run_ms(world);
        best = SMALLER(best, fixed);
    }
    return ours / best;
}

static struct world *even_world(size_t count, double case_ms, size_t slots, uint64_t start_ms)
{
    static struct world world;
    world = (struct world){ count, { slots, start_ms, start_ms } };
    for (size_t i = 0; i < count; i++)
        world.real_ms[i] = case_ms;
    return &world;
}

/* History is off by up to a third. */
static void remember(struct world *world, unsigned *seed)
{
    for (size_t i = 0; i < world->count; i++)
        world->cases[i].expected_ms =
            1 + (uint64_t)(world->real_ms[i] * (67 + rand_r(seed) % 67) / 100);
}

static size_t size_of(const struct world *world, size_t batch)
{
    size_t size = 0;
    for (size_t i = 0; i < world->count; i++)
        size += world->batches[i] == batch;
    return size;
}

static void with_history_it_is_near_the_best_fixed_size(void **state)
{
    (void)state;
    static const uint64_t starts_ms[] = { 3, 300, 5400 };
    for (unsigned trial = 0; trial < 150; trial++) {
        unsigned seed = trial;
        struct world *world = even_world(20 + (size_t)rand_r(&seed) % 600, 1 << rand_r(&seed) % 12,
                                         (size_t)1 << rand_r(&seed) % 6, starts_ms[trial % 3]);
        for (size_t i = 0; trial % 2 && i < world->count; i++)
            world->real_ms[i] *= rand_r(&seed) % 20 ? 1 : 30;
        remember(world, &seed);
        double ratio = against_best_fixed_size(world);
        if (ratio > 1.2)
            fail_msg("trial %u takes %.2f times as long", trial, ratio);
    }
}

static void without_history_too(void **state)
{
    (void)state;
    assert_true(against_best_fixed_size(even_world(2000, 0.1, 2, 3)) < 1.2);
    assert_true(against_best_fixed_size(even_world(2000, 10, 2, 250)) < 1.2);
    assert_true(against_best_fixed_size(even_world(400, 1, 4, 300)) < 1.2);
    assert_true(against_best_fixed_size(even_world(400, 50, 16, 5400)) < 1.2);
    assert_true(against_best_fixed_size(even_world(8, 60000, 8, 5400)) < 1.2);
}

static void a_row_of_slow_cases_is_shared_before_history_knows_it(void **state)
{
    (void)state;
    struct world *world = even_world(400, 1, 4, 300);
    for (size_t i = 100; i < 140; i++)
        world->real_ms[i] = 5000;
    assert_true(against_best_fixed_size(world) < 1.2);
}

static void modules_stay_whole_unless_one_would_hold_up_the_run(void **state)
{
    (void)state;
    struct world *world = even_world(800, 10, 2, 300);
    for (size_t i = 0; i < world->count; i++)
        world->cases[i] = (struct sizes_case){ 10, i % 20 != 0 };
    choose(world);
    for (size_t i = 0; i < world->count; i++)
        assert_int_equal(world->batches[i], world->batches[i - i % 20]);

    for (size_t i = 0; i < 700; i++)
        world->cases[i].joins_previous = true;
    assert_true(against_best_fixed_size(world) < 1.2);
}

static void a_lone_module_is_shared_although_a_start_is_costly(void **state)
{
    (void)state;
    struct world *world = even_world(200, 10000, 8, 5400);
    world->pool.batch_ms = 5;
    for (size_t i = 0; i < world->count; i++)
        world->cases[i].joins_previous = true;
    assert_true(against_best_fixed_size(world) < 1.2);
}

static void tiny_cases_get_few_processes(void **state)
{
    (void)state;
    struct world *world = even_world(2000, 0.1, 2, 5);
    choose(world);
    assert_int_equal(world->batch_count, 4);

    for (size_t i = 0; i < world->count; i++)
        world->cases[i].expected_ms = 1;
    choose(world);
    assert_int_equal(world->batch_count, 2);
}

static void little_work_takes_few_slots(void **state)
{
    (void)state;
    struct world *world = even_world(100, 1, 64, 5400);
    for (size_t i = 0; i < world->count; i++)
        world->cases[i].expected_ms = 1;
    choose(world);
    assert_int_equal(world->batch_count, 1);
}

static void a_gpu_gets_more_processes_only_for_more_work(void **state)
{
    (void)state;
    struct world *world = even_world(322, 1, 4, 300);
    world->pool.gpus = 1;
    for (size_t i = 0; i < world->count; i++)
        world->cases[i].expected_ms = 1;
    choose(world);
    assert_int_equal(world->batch_count, 1);

    for (size_t i = 0; i < world->count; i++)
        world->cases[i].expected_ms = 20;
    choose(world);
    assert_int_equal(world->batch_count, 4);
}

static void many_sources_fill_the_pool_without_being_divided(void **state)
{
    (void)state;
    struct world *world = even_world(100, 10, 16, 300);
    world->pool.others = 499;
    choose(world);
    assert_int_equal(world->batch_count, 1);

    world->pool.others = 3;
    world->pool.other_ms = 1;
    choose(world);
    assert_int_equal(world->batch_count, 16);
}

static void no_batch_keeps_its_share_for_long(void **state)
{
    (void)state;
    struct world *world = even_world(2000, 1000, 1, 300);
    for (size_t i = 0; i < world->count; i++)
        world->cases[i] = (struct sizes_case){ 1000, true };
    choose(world);
    for (size_t batch = 0; batch < world->batch_count; batch++)
        assert_in_range(size_of(world, batch), 1, 34);
}

static void odd_inputs_leave_no_case_out_and_no_batch_empty(void **state)
{
    (void)state;
    static const uint64_t times_ms[] = { 0, 0, 1, 7, 100000, UINT32_MAX };
    for (unsigned trial = 0; trial < 2000; trial++) {
        unsigned seed = trial;
        struct world *world = even_world((size_t)rand_r(&seed) % 30, 0, (size_t)rand_r(&seed) % 40,
                                         times_ms[trial % COUNT_OF(times_ms)]);
        for (size_t i = 0; i < world->count; i++) {
            world->cases[i].expected_ms = times_ms[(size_t)rand_r(&seed) % COUNT_OF(times_ms)];
            world->cases[i].joins_previous = rand_r(&seed) % 2;
            world->batches[i] = SIZE_MAX;
        }
        choose(world);
        size_t total = 0;
        for (size_t batch = 0; batch < world->batch_count; batch++) {
            assert_true(size_of(world, batch) > 0);
            total += size_of(world, batch);
        }
        assert_int_equal(total, world->count);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(with_history_it_is_near_the_best_fixed_size),
        cmocka_unit_test(without_history_too),
        cmocka_unit_test(a_row_of_slow_cases_is_shared_before_history_knows_it),
        cmocka_unit_test(modules_stay_whole_unless_one_would_hold_up_the_run),
        cmocka_unit_test(a_lone_module_is_shared_although_a_start_is_costly),
        cmocka_unit_test(tiny_cases_get_few_processes),
        cmocka_unit_test(little_work_takes_few_slots),
        cmocka_unit_test(a_gpu_gets_more_processes_only_for_more_work),
        cmocka_unit_test(many_sources_fill_the_pool_without_being_divided),
        cmocka_unit_test(no_batch_keeps_its_share_for_long),
        cmocka_unit_test(odd_inputs_leave_no_case_out_and_no_batch_empty),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
