/* Seeded random suites: whatever ends when, no link is broken and nothing waits for ever. */
#include "controller/suite/order.h"

#include <setjmp.h>
#include <stdlib.h>

#include <cmocka.h>

enum {
    TEST_COUNT = 24,
    SEED_COUNT = 2000
};

struct world {
    unsigned seed;
    struct test tests[TEST_COUNT], *all[TEST_COUNT];
    struct test_links links[TEST_COUNT];
    struct step *running[TEST_COUNT];
    size_t running_count;
    bool over[TEST_COUNT], failed[TEST_COUNT];
};

static unsigned draw(struct world *world, size_t limit)
{
    return (unsigned)rand_r(&world->seed) % (unsigned)limit;
}

static void make_tests(struct world *world)
{
    static const char *const locks[][3] = {
        { NULL }, { "x" }, { "y" }, { "x", "y" }, { "y", "z" }
    };
    for (unsigned i = 0; i < TEST_COUNT; i++) {
        struct test_links *links = &world->links[i];
        links->locks = locks[draw(world, COUNT_OF(locks))];
        links->serial = draw(world, 8) == 0;
        for (unsigned count = i ? draw(world, 3) : 0; count > 0; count--) {
            struct test *earlier = &world->tests[draw(world, i)];
            array_push(&links->after, earlier);
            if (draw(world, 2))
                array_push(&links->setups, earlier);
        }
        world->tests[i] = (struct test){ .links = links, .position = i, .selected = true };
        world->all[i] = &world->tests[i];
    }
}

static void check_start(const struct world *world, const struct step *step)
{
    const struct test_links *links = step->test->links;
    assert_false(step->in_cycle || world->over[step->test->position]);
    array_each(earlier, &links->after)
        assert_true(world->over[(*earlier)->position]);
    bool setup_failed = false;
    array_each(setup, &links->setups)
        setup_failed |= world->failed[(*setup)->position];
    assert_int_equal(step->failed_setup != NULL, setup_failed);
    for (size_t i = 0; i < world->running_count; i++) {
        const struct test_links *other = world->running[i]->test->links;
        assert_false(links->serial || other->serial);
        list_each(lock, links->locks)
            assert_false(string_among(*lock, other->locks));
    }
}

static void play(struct world *world, struct order *order)
{
    for (unsigned finished = 0; finished < TEST_COUNT; finished++) {
        for (struct step *step; (step = order_next(order, !world->running_count));) {
            check_start(world, step);
            world->running[world->running_count++] = step;
        }
        if (!world->running_count) {
            fail_msg("nothing runs, with %u tests over", finished);
            return;
        }
        unsigned place = draw(world, world->running_count);
        struct step *step = world->running[place];
        world->running[place] = world->running[--world->running_count];
        world->over[step->test->position] = true;
        bool failed = world->failed[step->test->position] = draw(world, 5) == 0;
        order_finish(order, step, failed ? STATUS_FAIL : STATUS_PASS);
    }
    assert_null(order_next(order, true));
}

static void every_test_starts_once_and_only_when_it_may(void **state)
{
    (void)state;
    for (unsigned seed = 1; seed <= SEED_COUNT; seed++) {
        struct world world = { seed };
        struct order order;
        make_tests(&world);
        order_init(&order);
        order_add_round(&order, &(struct tests){ world.all, TEST_COUNT });
        play(&world, &order);
        order_clear(&order);
        for (unsigned i = 0; i < TEST_COUNT; i++) {
            free(world.links[i].after.items);
            free(world.links[i].setups.items);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_test_starts_once_and_only_when_it_may),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
