/* What `--batch auto` chooses: which cases share a process. Nothing here has a side effect.
 *
 * Every batch pays for a start, and the run ends with its last batch. So the first batches are
 * large, and each later round is smaller, to even out what the estimates got wrong. */
#pragma once

#include "base/memory.h"

enum {
    /* CUDA's on an H100. Processes on one GPU mostly take turns at it. */
    SIZES_GPU_START_MS = 300
};

struct sizes_case {
    uint64_t expected_ms; /* from history; 0 if it is not known */
    bool joins_previous;  /* they share a set-up, as a module's tests do */
};

struct sizes_pool {
    size_t slots;      /* how many batches can run at once */
    uint64_t start_ms; /* what a process costs before its first case */
    /* What one more batch costs: `start_ms`, or far less if a running process can take it over. */
    uint64_t batch_ms;
    size_t others;   /* further sources of the run, which fill slots too */
    double other_ms; /* the work in each of them; 0 if it is not known */
    size_t gpus;     /* that the slots are shares of */
};

struct sizes {
    size_t batches; /* none is empty, and the longer ones tend to come first */
    size_t slots;   /* how many of them are worth running at once */
    double work_ms;
};

/* Puts the number of each case's batch in `ret_batches`. */
struct sizes sizes_choose(const struct sizes_case *cases, size_t count, struct sizes_pool pool,
                          size_t *ret_batches);
/* How long a process should run at most, so that results flow and other users get their turns. */
uint64_t sizes_process_max_ms(uint64_t start_ms);
