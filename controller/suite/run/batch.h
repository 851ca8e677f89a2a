/* Runs several cases of a source in one job, and tells from its marks which case did what. Where
 * that cannot be told, the cases run again with a job each. */
#pragma once

#include "controller/suite/run/trial.h"

/* Gathers trials into batches. The caller sets `size`, and zeroes the rest. */
struct batcher {
    size_t size; /* the most cases in a batch */
    struct trial_list gathered;
    char *place; /* all that says where the gathered ones may run */
};

/* Takes prepared trials of cases of one source, in one cell and in the source's order. */
void batcher_add(struct batcher *batcher, struct trial *trial);
/* Submits what is gathered. The batcher then holds no memory, and can take another source. */
void batcher_flush(struct batcher *batcher);
