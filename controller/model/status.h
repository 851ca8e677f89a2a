/* The verdicts that a test can get. */
#pragma once

#include <stdbool.h>

/* Why an attempt does not count against its test; `--why` finds out which tests those were. */
#define CROWDING_EXCUSE "other tests held the GPU memory that it needed"

enum status {
    STATUS_PASS,
    STATUS_XFAIL,
    STATUS_SKIP,
    STATUS_FLAKY,
    STATUS_FAIL,
    STATUS_CRASH,
    STATUS_TIMEOUT,
    STATUS_OOM,
    STATUS_XPASS,
    STATUS_NOT_RUN,
    STATUS_LOST, /* of an attempt: the runner failed, and not the test */
    STATUS_COUNT
};

const char *status_name(enum status status);
/* A name from a later version reads as STATUS_LOST, so that it cannot pass for a success. */
enum status status_from_name(const char *name);
/* Whether the test was not as expected. STATUS_LOST is no verdict, and so no failure. */
bool status_is_failure(enum status status);
/* A failure, or STATUS_FLAKY. */
bool status_had_failure(enum status status);
/* One of those, or STATUS_LOST. */
bool status_needs_a_look(enum status status);
/* Whether the program ran to a verdict of its own. */
bool status_ran(enum status status);
