/* The one classification of an Exit, which both programs go by. */
#pragma once

#include "proto/job.pb-c.h"

#include <stdbool.h>

/* The exit code by which a test says that it skipped itself, as under automake. */
enum {
    EXIT_CODE_SKIP = 77
};

enum ending_kind {
    ENDING_PASSED,  /* it exited with 0 */
    ENDING_SKIPPED, /* with EXIT_CODE_SKIP */
    ENDING_FAILED,  /* with any other code */
    ENDING_CRASHED, /* a signal killed it */
    ENDING_TIMED_OUT,
    ENDING_OUT_OF_MEMORY,
    ENDING_NO_VERDICT, /* it never ran, was cancelled, or the runner failed: see Exit.outcome */
};

struct ending {
    enum ending_kind kind;
    int code;   /* what its main process exited with, or -1 */
    int signal; /* what killed its main process, or 0 */
};

/* What a test printed, or its framework's rules, can still change the controller's verdict. */
struct ending ending_of(const Rrun__Exit *exit);

/* Whether the test ended by itself with an exit code. */
static inline bool ending_is_exit(struct ending ending)
{
    return ending.kind <= ENDING_FAILED;
}

/* Whether it passed or skipped itself, which leaves nothing to look into. */
static inline bool ending_is_clean(struct ending ending)
{
    return ending.kind <= ENDING_SKIPPED;
}
