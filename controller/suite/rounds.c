#include "controller/suite/rounds.h"

#include <stdlib.h>

/* Some tests, and how far their trials are made. */
struct round {
    struct tests tests;
    const struct cell *cells;
    size_t cell_count, cell, next;
    unsigned repeat;
    bool has_links;
    STAILQ_ENTRY(round) in_rounds;
};

void rounds_init(struct rounds *rounds, struct trials *trials, struct order *order,
                 unsigned repeats, struct batcher *batcher)
{
    *rounds = (struct rounds){ trials, order, repeats, batcher };
    STAILQ_INIT(&rounds->waiting);
}

void rounds_add(struct rounds *rounds, struct tests tests, const struct cell *cells,
                size_t cell_count)
{
    struct round *round = xalloc(sizeof *round);
    *round = (struct round){ tests, cells, cell_count, .repeat = 1 };
    STAILQ_INSERT_TAIL(&rounds->waiting, round, in_rounds);
}

static struct trial *make_trial(const struct rounds *rounds, const struct round *round,
                                const struct test *test)
{
    bool is_repeated = rounds->repeats > 1 && test->kind != TEST_UNLISTED;
    return trial_new(rounds->trials, test, &round->cells[round->cell],
                     is_repeated ? round->repeat : 0);
}

static void add_linked(const struct rounds *rounds, const struct round *round)
{
    size_t first = rounds->order->steps.count;
    order_add_round(rounds->order, &round->tests);
    for (size_t i = first; i < rounds->order->steps.count; i++) {
        struct step *step = rounds->order->steps.items[i];
        struct trial *trial = step->owner = make_trial(rounds, round, step->test);
        trial->step = step;
    }
}

static void end_pass(struct rounds *rounds, struct round *round)
{
    batcher_flush(rounds->batcher);
    if (round->has_links)
        add_linked(rounds, round);
    round->next = 0;
    round->cell = (round->cell + 1) % round->cell_count;
    if (!round->cell && round->repeat++ == rounds->repeats) {
        STAILQ_REMOVE_HEAD(&rounds->waiting, in_rounds);
        free(round->tests.items);
        free(round);
    }
}

bool rounds_next(struct rounds *rounds, struct trial **ret)
{
    *ret = NULL;
    struct round *round = STAILQ_FIRST(&rounds->waiting);
    if (!round) {
        batcher_on_idle(rounds->batcher);
        return false;
    }
    if (round->next == round->tests.count) {
        end_pass(rounds, round);
        return true;
    }
    const struct test *test = round->tests.items[round->next++];
    round->has_links |= test->links != NULL;
    if (!test->selected || test->links || (test->kind == TEST_UNLISTED && round->repeat > 1))
        return true;
    struct trial *trial = make_trial(rounds, round, test);
    if (!trial_prepare(trial))
        return true;
    if (test->kind == TEST_CASE)
        batcher_add(rounds->batcher, trial);
    else
        *ret = trial;
    return true;
}
