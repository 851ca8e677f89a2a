#include "controller/suite/run/feed.h"

#include "base/clock.h"
#include "controller/suite/run/batch.h"
#include "controller/suite/run/single.h"
#include "controller/suite/run/sizes.h"

#include <stdlib.h>

/* One process, from when it is asked for. */
struct worker {
    struct batch_feeder feeder; /* first, so that its calls lead back here */
    struct feed *feed;
    struct batch *batch;
    uint64_t first_fed_ms; /* by clock_ms(); 0 until then */
    bool is_hungry, is_closed;
    TAILQ_ENTRY(worker) in_feed;
};

struct feed {
    struct trials *trials;
    const struct test *test;
    const struct cell *cell;
    bool is_filled;
    ARRAY(struct trial_list) batches; /* those that are left; the last goes first */
    TAILQ_HEAD(, worker) workers;
    size_t wanted; /* workers, while batches are left */
    uint64_t start_ms, expected_ms;
    struct watch spare; /* ends the wait of the one worker that is kept without work */
};

static void close_worker(struct worker *worker)
{
    if (!worker->is_closed)
        batch_close(worker->batch);
    worker->is_closed = true;
}

static void close_spare(void *context)
{
    struct worker *worker;
    TAILQ_FOREACH(worker, &((struct feed *)context)->workers, in_feed)
        if (worker->is_hungry)
            close_worker(worker);
}

/* A worker that is busy may yet crash, and leave cases. So one other stays, but for no longer than
 * a new one would take to start. */
static void close_idle_workers(struct feed *feed)
{
    struct worker *worker, *spare = NULL;
    bool any_busy = false;
    TAILQ_FOREACH(worker, &feed->workers, in_feed)
        any_busy |= worker->first_fed_ms && !worker->is_hungry && !worker->is_closed;
    TAILQ_FOREACH(worker, &feed->workers, in_feed) {
        if (worker->is_hungry && !worker->is_closed && any_busy && !spare)
            spare = worker;
        else if (worker->is_hungry || !worker->first_fed_ms)
            close_worker(worker);
    }
    if (!spare)
        watch_stop(&feed->spare);
    else if (!feed->spare.armed)
        watch_after(&feed->spare, feed->start_ms);
}

static void feed_hungry_workers(struct feed *feed)
{
    struct worker *worker;
    TAILQ_FOREACH(worker, &feed->workers, in_feed) {
        if (!worker->is_hungry || worker->is_closed || !feed->batches.count)
            continue;
        if (!worker->first_fed_ms)
            worker->first_fed_ms = clock_ms();
        if (clock_ms() - worker->first_fed_ms > sizes_process_max_ms(feed->start_ms)) {
            close_worker(worker);
            continue;
        }
        struct trial_list next = feed->batches.items[--feed->batches.count];
        worker->is_hungry = false;
        batch_feed(worker->batch, next.items, next.count);
        free(next.items);
    }
}

static void add_worker(struct feed *feed);

static void add_wanted_workers(struct feed *feed)
{
    size_t open = 0, unfed = 0;
    struct worker *worker;
    TAILQ_FOREACH(worker, &feed->workers, in_feed) {
        open += !worker->is_closed;
        unfed += !worker->is_closed && !worker->first_fed_ms;
    }
    for (; open < feed->wanted && unfed < feed->batches.count; open++, unfed++)
        add_worker(feed);
}

/* Batches that no worker is left for get jobs of their own, whose ends are then their verdicts. */
static void finish(struct feed *feed)
{
    array_each(batch, &feed->batches) {
        batch_submit(batch->items, batch->count);
        free(batch->items);
    }
    free(feed->batches.items);
    watch_clear(&feed->spare);
    free(feed);
}

/* May free the feed. */
static void advance(struct feed *feed)
{
    if (!feed->is_filled)
        return;
    feed_hungry_workers(feed);
    if (feed->batches.count)
        add_wanted_workers(feed);
    else
        close_idle_workers(feed);
    if (TAILQ_EMPTY(&feed->workers))
        finish(feed);
}

static void on_hungry(struct batch_feeder *feeder)
{
    struct worker *worker = (struct worker *)feeder;
    worker->is_hungry = true;
    advance(worker->feed);
}

static void on_ended(struct batch_feeder *feeder, struct trial_list left)
{
    struct worker *worker = (struct worker *)feeder;
    struct feed *feed = worker->feed;
    /* One that never got as far as a case is not replaced, or that could go on for ever. */
    if (!worker->first_fed_ms && !worker->is_closed && feed->wanted)
        feed->wanted--;
    TAILQ_REMOVE(&feed->workers, worker, in_feed);
    free(worker);
    if (left.count)
        array_push(&feed->batches, left);
    advance(feed);
}

static void add_worker(struct feed *feed)
{
    struct worker *worker = xalloc(sizeof *worker);
    *worker = (struct worker){ { on_hungry, on_ended }, feed };
    TAILQ_INSERT_TAIL(&feed->workers, worker, in_feed);
    worker->batch =
        batch_open(feed->trials, feed->test, feed->cell, feed->expected_ms, &worker->feeder);
}

struct feed *feed_new(struct trials *trials, const struct test *test, const struct cell *cell)
{
    struct feed *feed = xalloc(sizeof *feed);
    *feed = (struct feed){ trials, test, cell };
    TAILQ_INIT(&feed->workers);
    watch_init_timer(&feed->spare, close_spare, feed);
    return feed;
}

void feed_warm_up(struct feed *feed, size_t processes)
{
    feed->expected_ms = URGENT_MS - 1;
    while (processes--)
        add_worker(feed);
}

void feed_fill(struct feed *feed, const struct trial_list *batches, size_t count, size_t processes,
               uint64_t start_ms)
{
    uint64_t work_ms = 0;
    while (count--) {
        array_push(&feed->batches, batches[count]);
        array_each(trial, &batches[count])
            work_ms += results_expected_ms(feed->trials->attempts.results,
                                           (*trial)->submission.test->name);
    }
    feed->is_filled = true;
    feed->wanted = processes;
    feed->start_ms = start_ms;
    feed->expected_ms = work_ms / LARGER(processes, 1);
    advance(feed);
}

void feed_abandon(struct feed *feed)
{
    feed_fill(feed, NULL, 0, 0, 0);
}
