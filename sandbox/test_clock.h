/* When a test's time is up. All times are on clock_us(), and the caller says what time it is.
 *
 * The agent can learn late of a test's start and end, so both count by the times at which the init
 * saw them. For the same reason, a pause or a stop changes nothing once the time is up. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define TEST_CLOCK_NEVER UINT64_MAX

struct test_clock {
    uint64_t due_us;  /* TEST_CLOCK_NEVER while it does not run */
    uint64_t left_us; /* for when it next runs; TEST_CLOCK_NEVER without a limit */
    uint64_t resumed_us;
    bool started, paused;
};

/* A timeout of 0 is none. */
struct test_clock test_clock_make(uint64_t timeout_ms);
void test_clock_start(struct test_clock *clock, uint64_t started_us);
/* Sets a new timeout that counts from now. */
void test_clock_restart(struct test_clock *clock, uint64_t timeout_ms, uint64_t now_us);
void test_clock_pause(struct test_clock *clock, bool paused, uint64_t now_us);
/* For good: the test is being ended for another reason. */
void test_clock_stop(struct test_clock *clock, uint64_t now_us);
/* Makes the time be up by now, since a timer can fire a little early. */
void test_clock_expire(struct test_clock *clock, uint64_t now_us);

bool test_clock_is_up(const struct test_clock *clock, uint64_t time_us);
