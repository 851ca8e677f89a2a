/* Holds linked tests back until those before them are over, their locks are free, and for a serial
 * one, nothing else runs. Nothing here has a side effect. */
#pragma once

#include "controller/model/status.h"
#include "controller/model/test.h"

#include <sys/queue.h>

/* One run of one linked test. */
struct step {
    const struct test *test;
    void *owner;
    struct strings *folders; /* what all tests joined with it wrote; NULL if there are none */
    /* Those of the folders that it starts from, oldest first, from order_next()
     * to order_finish(). */
    const char **earlier;
    /* Why it must not run, once order_next() has given it. */
    const struct step *failed_setup;
    bool in_cycle;
    enum status status; /* once it is over */

    size_t waits_for;
    bool started;
    ARRAY(struct step *) followers, setups;
    ARRAY(size_t) inherited; /* places in `folders` */
    STAILQ_ENTRY(step) in_queue;
};

STAILQ_HEAD(step_queue, step);

struct order {
    ARRAY(struct step *) steps;
    size_t first_unstarted;
    struct step_queue ready, serial;
    struct order_lock *locks;
    ARRAY(struct order_lock *) freed;
    ARRAY(struct strings *) folder_lists;
    struct arena arena;
};

void order_init(struct order *order);
/* Adds a step, with no owner yet, for each of the tests that is selected and has links. `tests` are
 * all of the catalog's. The new steps are the last of order->steps, and wait only for
 * each other. */
void order_add_round(struct order *order, const struct tests *tests);
/* A step that may start now, or NULL. `idle` says that no test runs or waits for a runner. */
struct step *order_next(struct order *order, bool idle);
/* A running step that is joined with others has written files, which the folder holds. */
void order_add_folder(struct step *step, const char *folder);
void order_finish(struct order *order, struct step *step, enum status status);
void order_clear(struct order *order);
