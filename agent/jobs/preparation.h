/* All that a job needs before it may take its turn: a tree that is ready and can run at the job's
 * level of isolation, and its choice of a kernel cache. */
#pragma once

#include "agent/jit/jit.h"

struct preparation {
    /* The owner sets these. */
    struct jit_job job; /* its tree need not be ready */
    struct workers *workers;
    struct jit_call *jit_call;
    /* The last call. The job is ready, unless it has a `fault` or was abandoned. */
    loop_callback *done;
    void *context;

    struct jit_use *jit; /* NULL without --jit-cache */
    char *fault;
    Rrun__Exit__Outcome failure; /* if there is a fault */
    bool is_busy;                /* a worker has it, or a question to the controller is open */
    bool is_abandoned;
};

/* To be called at first, and again when the tree has settled. `done` may come from within. */
void preparation_follow_tree(struct preparation *preparation);
/* Nobody waits for it any more. If it is busy, `done` still follows. */
void preparation_abandon(struct preparation *preparation);
/* It must not be busy, and the job's processes must be gone. Both also take a zeroed one. */
void preparation_clear(struct preparation *preparation);
