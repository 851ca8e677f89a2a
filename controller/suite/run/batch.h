/* Runs several GoogleTest cases in one job, and tells from its output which case did what. Where
 * that cannot be told, the cases run again with a job each. */
#pragma once

#include "controller/suite/run/trial.h"

/* Gathers trials into batches. The caller sets `size`, and zeroes the rest. */
struct batcher {
    size_t size; /* the most cases in a batch */
    struct trial_list gathered;
    size_t filter_bytes;
    char *unsupported; /* where the gathered ones must not run */
};

/* Takes prepared trials of cases of one binary, in one cell and in the binary's order. */
void batcher_add(struct batcher *batcher, struct trial *trial);
/* Submits what is gathered. The batcher then holds no memory, and can take another binary. */
void batcher_flush(struct batcher *batcher);
