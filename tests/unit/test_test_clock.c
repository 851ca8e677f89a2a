/* When a test's time is up. */
#include "sandbox/test_clock.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

/* A timeout of 1 ms, started at 5000 us. */
static struct test_clock running(void)
{
    struct test_clock clock = test_clock_make(1);
    assert_int_equal(clock.due_us, TEST_CLOCK_NEVER);
    test_clock_start(&clock, 5000);
    assert_false(test_clock_is_up(&clock, 5999));
    assert_true(test_clock_is_up(&clock, 6000));
    return clock;
}

static void test_pauses_do_not_count(void **state)
{
    (void)state;
    struct test_clock clock = running();
    test_clock_pause(&clock, true, 5400);
    assert_false(test_clock_is_up(&clock, 8000));
    test_clock_pause(&clock, true, 8500);
    test_clock_pause(&clock, false, 9000);
    assert_int_equal(clock.due_us, 9600);

    clock = test_clock_make(1);
    test_clock_pause(&clock, true, 5100);
    test_clock_pause(&clock, false, 9000);
    test_clock_start(&clock, 5000);
    assert_int_equal(clock.due_us, 10000);
}

static void test_a_late_pause_or_stop_saves_no_test(void **state)
{
    (void)state;
    struct test_clock clock = running();
    test_clock_pause(&clock, true, 7000);
    test_clock_pause(&clock, false, 8000);
    test_clock_stop(&clock, 9000);
    assert_int_equal(clock.due_us, 6000);
}

static void test_a_stopped_clock_stays_so(void **state)
{
    (void)state;
    struct test_clock clock = running();
    test_clock_pause(&clock, true, 5100);
    test_clock_stop(&clock, 5200);
    test_clock_pause(&clock, false, 5300);
    assert_int_equal(clock.due_us, TEST_CLOCK_NEVER);
}

static void test_a_new_timeout_counts_from_now(void **state)
{
    (void)state;
    struct test_clock clock = running();
    test_clock_restart(&clock, 2, 5500);
    assert_int_equal(clock.due_us, 7500);
    test_clock_pause(&clock, true, 5600);
    test_clock_restart(&clock, 3, 5700);
    test_clock_pause(&clock, false, 20000);
    assert_int_equal(clock.due_us, 23000);
    test_clock_restart(&clock, 0, 21000);
    assert_int_equal(clock.due_us, TEST_CLOCK_NEVER);
    test_clock_restart(&clock, UINT64_MAX / 1000 - 1, 21000);
    assert_int_equal(clock.due_us, TEST_CLOCK_NEVER);
}

static void test_an_early_timer_ends_the_time(void **state)
{
    (void)state;
    struct test_clock clock = running();
    test_clock_expire(&clock, 5990);
    assert_true(test_clock_is_up(&clock, 5995));
    assert_false(test_clock_is_up(&clock, 5989));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_pauses_do_not_count),
        cmocka_unit_test(test_a_late_pause_or_stop_saves_no_test),
        cmocka_unit_test(test_a_stopped_clock_stays_so),
        cmocka_unit_test(test_a_new_timeout_counts_from_now),
        cmocka_unit_test(test_an_early_timer_ends_the_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
