/* The trials that a run has still to make: each test once for every repeat and cell. They are made
 * one at a time, so that a suite of any size can be taken in slices. */
#pragma once

#include "controller/suite/order.h"
#include "controller/suite/run/batcher.h"

struct rounds {
    struct trials *trials;
    struct order *order; /* gets the trials of linked tests */
    unsigned repeats;
    struct batcher *batcher;
    STAILQ_HEAD(, round) waiting;
};

void rounds_init(struct rounds *rounds, struct trials *trials, struct order *order,
                 unsigned repeats, struct batcher *batcher);
/* Takes over the array, of which the selected tests are due. If any has links, they are all of the
 * catalog's. A source of cases gets one trial in each cell
 * whatever the repeats: it is listed there, since its cases may depend on the device. */
void rounds_add(struct rounds *rounds, struct tests tests, const struct cell *cells,
                size_t cell_count);
/* Deals with one more test, or gives false if none is left. `ret` is a trial that needs a job of
 * its own now, or NULL if it has gone to a batch, to the order or to its result. */
bool rounds_next(struct rounds *rounds, struct trial **ret);
