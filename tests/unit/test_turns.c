#include "agent/queue/turns.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum {
    AGEING_MS = 60000,
    BACKLOG = 3,
    FLOWS_MAX = 8
};

/* Each flow always has BACKLOG jobs waiting for one slot, as a suite that sends ahead has. */
struct simulation {
    struct user users[FLOWS_MAX];
    struct turn turns[FLOWS_MAX * BACKLOG];
    size_t count;
    uint64_t now_ms, numbers, turn_count;
};

static void add_flow(struct simulation *simulation, size_t user, int priority, bool in_suite)
{
    for (size_t i = 0; i < BACKLOG; i++)
        simulation->turns[simulation->count++] =
            (struct turn){ &simulation->users[user], priority, in_suite,
                           .number = ++simulation->numbers, .since_ms = simulation->now_ms };
}

/* Gives the flow whose job ran. */
static size_t serve(struct simulation *simulation, uint64_t job_ms)
{
    struct turn *order[FLOWS_MAX * BACKLOG];
    for (size_t i = 0; i < simulation->count; i++)
        order[i] = &simulation->turns[i];
    turns_sort(order, simulation->count, simulation->now_ms, AGEING_MS);
    struct turn *served = order[0];
    served->user->last_turn = ++simulation->turn_count;
    for (size_t i = 1; i < simulation->count; i++)
        turn_pass_over(order[i], served, simulation->now_ms);
    *served = (struct turn){ served->user, served->priority, served->in_suite,
                             .number = ++simulation->numbers, .since_ms = simulation->now_ms };
    simulation->now_ms += job_ms;
    return (size_t)(served - simulation->turns) / BACKLOG;
}

static void a_user_with_many_controllers_gets_no_more(void **state)
{
    (void)state;
    struct simulation simulation = { 0 };
    add_flow(&simulation, 0, 0, true);
    for (int i = 0; i < 5; i++)
        add_flow(&simulation, 1, 0, true);
    unsigned turns = 0;
    for (int i = 0; i < 100; i++)
        turns += serve(&simulation, 1000) == 0;
    assert_int_equal(turns, 50);
}

static void a_single_program_goes_first_however_long_the_suites_have_waited(void **state)
{
    (void)state;
    struct simulation simulation = { 0 };
    add_flow(&simulation, 0, 0, true);
    add_flow(&simulation, 1, 0, true);
    for (int i = 0; i < 20; i++)
        serve(&simulation, 60ULL * AGEING_MS);
    add_flow(&simulation, 2, 0, false);
    assert_int_equal(serve(&simulation, 1), 2);
}

static void single_programs_do_not_shut_a_suite_out(void **state)
{
    (void)state;
    struct simulation simulation = { 0 };
    add_flow(&simulation, 0, 0, true);
    add_flow(&simulation, 1, 0, false);
    unsigned turns = 0;
    for (int i = 0; i < 100; i++)
        turns += serve(&simulation, 1) == 0;
    assert_int_equal(turns, 100 / (TURNS_SINGLES_AHEAD + 1));
}

static void a_step_of_priority_is_worth_one_period(void **state)
{
    (void)state;
    struct simulation simulation = { 0 };
    add_flow(&simulation, 0, -1, true);
    add_flow(&simulation, 1, 2, true);
    while (serve(&simulation, 1000) != 0)
        continue;
    assert_int_equal(simulation.now_ms, 3 * AGEING_MS + 1000);
}

static void the_user_who_runs_less_goes_first_but_not_for_ever(void **state)
{
    (void)state;
    struct simulation simulation = { .users[0].running = 1 };
    add_flow(&simulation, 0, 0, true);
    add_flow(&simulation, 1, 0, false);
    while (serve(&simulation, 1000) != 0)
        assert_true(simulation.now_ms <= (uint64_t)TURNS_OVERDUE_PERIODS * AGEING_MS);
    assert_true(simulation.now_ms > AGEING_MS);
}

static void nobody_starves_in_a_random_lab(void **state)
{
    (void)state;
    for (unsigned first_seed = 0; first_seed < 100; first_seed++) {
        unsigned seed = first_seed, last_served[FLOWS_MAX] = { 0 };
        struct simulation simulation = { 0 };
        for (size_t i = 0; i < FLOWS_MAX; i++) {
            simulation.users[i].running = (unsigned)rand_r(&seed) % 3;
            size_t user = (size_t)rand_r(&seed) % 4;
            int priority = rand_r(&seed) % 21 - 10;
            add_flow(&simulation, user, priority, rand_r(&seed) % 2);
        }
        for (unsigned turn = 1; turn < 2000; turn++) {
            last_served[serve(&simulation, AGEING_MS)] = turn;
            for (size_t i = 0; i < FLOWS_MAX; i++)
                assert_in_range(turn - last_served[i], 0, 8 * TURNS_OVERDUE_PASSES);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_user_with_many_controllers_gets_no_more),
        cmocka_unit_test(a_single_program_goes_first_however_long_the_suites_have_waited),
        cmocka_unit_test(single_programs_do_not_shut_a_suite_out),
        cmocka_unit_test(a_step_of_priority_is_worth_one_period),
        cmocka_unit_test(the_user_who_runs_less_goes_first_but_not_for_ever),
        cmocka_unit_test(nobody_starves_in_a_random_lab),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
