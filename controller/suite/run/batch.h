/* Runs several cases of a source in one job, and tells from its marks which case did what. Where
 * that cannot be told, the cases run again with a job each. */
#pragma once

#include "controller/suite/run/trial.h"

/* Takes prepared trials of one source that may run in the same places, but not the array. They get
 * one job, unless their names do not fit on its command line. */
void batch_submit(struct trial *const *trials, size_t count);

/* The owner of a batch that gets its cases while it runs; see ORDER_FED. Neither is called from
 * within a batch_ function. */
struct batch_feeder {
    /* To be answered, now or later, by batch_feed() or batch_close(). */
    void (*on_hungry)(struct batch_feeder *feeder);
    /* The batch is gone. Takes over the trials that it did not get to. */
    void (*on_ended)(struct batch_feeder *feeder, struct trial_list left);
};

/* `test` is the source or one of its cases, and says where the job may run. */
struct batch *batch_open(struct trials *trials, const struct test *test, const struct cell *cell,
                         uint64_t expected_ms, struct batch_feeder *feeder);
void batch_feed(struct batch *batch, struct trial *const *trials, size_t count);
/* No more cases will come. A batch that has none is cancelled. */
void batch_close(struct batch *batch);
