#include "sandbox/test_clock.h"

#include "base/memory.h"

static uint64_t limit_us(uint64_t timeout_ms)
{
    return timeout_ms && timeout_ms < TEST_CLOCK_NEVER / 1000 ? timeout_ms * 1000
                                                              : TEST_CLOCK_NEVER;
}

static void run_from(struct test_clock *clock, uint64_t time_us)
{
    bool runs = clock->started && !clock->paused && clock->left_us < TEST_CLOCK_NEVER - time_us;
    clock->due_us = runs ? time_us + clock->left_us : TEST_CLOCK_NEVER;
}

struct test_clock test_clock_make(uint64_t timeout_ms)
{
    return (struct test_clock){ .due_us = TEST_CLOCK_NEVER, .left_us = limit_us(timeout_ms) };
}

void test_clock_start(struct test_clock *clock, uint64_t started_us)
{
    clock->started = true;
    /* A whole pause can lie between the test's start and the news of it. */
    run_from(clock, LARGER(started_us, clock->resumed_us));
}

void test_clock_restart(struct test_clock *clock, uint64_t timeout_ms, uint64_t now_us)
{
    clock->left_us = limit_us(timeout_ms);
    run_from(clock, now_us);
}

void test_clock_pause(struct test_clock *clock, bool paused, uint64_t now_us)
{
    if (paused == clock->paused)
        return;
    clock->paused = paused;
    if (test_clock_is_up(clock, now_us))
        return;
    if (!paused)
        clock->resumed_us = now_us;
    else if (clock->due_us != TEST_CLOCK_NEVER)
        clock->left_us = clock->due_us - now_us;
    run_from(clock, now_us);
}

void test_clock_stop(struct test_clock *clock, uint64_t now_us)
{
    if (!test_clock_is_up(clock, now_us))
        clock->due_us = clock->left_us = TEST_CLOCK_NEVER;
}

void test_clock_expire(struct test_clock *clock, uint64_t now_us)
{
    clock->due_us = SMALLER(clock->due_us, now_us);
}

bool test_clock_is_up(const struct test_clock *clock, uint64_t time_us)
{
    return time_us >= clock->due_us;
}
