#include "controller/suite/run/batcher.h"

#include "controller/suite/expect/apart.h"
#include "controller/suite/run/batch.h"
#include "controller/suite/run/feed.h"
#include "controller/suite/run/single.h"
#include "controller/suite/run/sizes.h"

#include <stdlib.h>

enum {
    JOB_MS = 3, /* a job's own cost, beside its process */
    FEEDING_MS = 5,
    WARM_MAX = 7 /* processes that start before it is known whether there is work for them */
};

/* Trials that may run in the same places. */
struct gathering {
    char *place;
    struct trial_list trials;
};

/* What the listing of a source in a cell has shown, and started. */
struct listed {
    const char *source_name;
    const struct cell *cell;
    uint64_t start_ms;
    bool is_over;
    struct feed *warm; /* until it is filled */
    char *warm_place;
};

struct batcher {
    struct trials *trials;
    struct batcher_settings settings;
    ARRAY(struct gathering) gatherings;
    ARRAY(struct listed) listed;
    size_t warm_count;
    size_t planned; /* sources, with this much work in all: */
    double planned_ms;
};

struct batcher *batcher_new(struct trials *trials, struct batcher_settings settings)
{
    struct batcher *batcher = xalloc(sizeof *batcher);
    *batcher = (struct batcher){ trials, settings };
    return batcher;
}

void batcher_free(struct batcher *batcher)
{
    if (!batcher)
        return;
    free(batcher->gatherings.items);
    free(batcher->listed.items);
    free(batcher);
}

static bool is_automatic(const struct batcher *batcher, const struct test *test)
{
    return batcher->settings.size == BATCH_AUTO ||
           (batcher->settings.size == BATCH_AS_USUAL && test->framework->takes_more_cases);
}

static const char *class_of(const struct trial *trial, struct arena *arena)
{
    return apart_class(trials_of(&trial->submission)->settings.requests->expectations,
                       trial->submission.test, arena);
}

static char *place_of(const struct trial *trial)
{
    auto_arena struct arena arena = { 0 };
    struct placement where = trial_placement(trial, &arena);
    const char *class = class_of(trial, &arena);
    return xformat("%d %d%s %s\n%s\n%s", where.gpus, where.exclusive, class ? class : "",
                   where.quota ? where.quota : "", where.require ? where.require : "",
                   where.unsupported ? where.unsupported : "");
}

/* How many jobs like the trial's can run at once. A host that has yet to answer counts as one. */
static struct sizes_pool find_pool(const struct batcher *batcher, const struct trial *trial)
{
    struct dispatch *dispatch = batcher->trials->attempts.dispatch;
    const struct pool_settings *pool = batcher->trials->settings.pool;
    auto_arena struct arena arena = { 0 };
    struct placement where = trial_placement(trial, &arena);
    struct site_list sites = { 0 };
    dispatch_list_choices(dispatch, &where, &sites);
    size_t slots = 0, gpus = 0;
    array_each(site, &sites) {
        slots += where.exclusive || pool->exclusive ? 1 : (*site)->shares;
        gpus += (*site)->device != NULL;
    }
    /* No site by itself is a choice for a test of several devices. */
    for (size_t i = 0; i < dispatch_host_count(dispatch); i++)
        slots += !sites.count || !dispatch_host(dispatch, i).site_count;
    free(sites.items);
    slots = where.quota ? SMALLER(slots, where.quota_size) : slots;
    return (struct sizes_pool){ pool->jobs ? SMALLER(slots, pool->jobs) : slots,
                                .others = LARGER(batcher->settings.sources, 1) - 1,
                                .other_ms =
                                    batcher->planned_ms / (double)LARGER(batcher->planned, 1),
                                .gpus = gpus == sites.count ? gpus : 0 };
}

/* The one that is asked for is mostly among the last. */
static struct listed *find_listed(struct batcher *batcher, const char *source_name,
                                  const struct cell *cell)
{
    for (size_t i = batcher->listed.count; i-- > 0;) {
        struct listed *listed = &batcher->listed.items[i];
        if (listed->source_name == source_name && listed->cell == cell)
            return listed;
    }
    struct listed added = { source_name, cell };
    array_push(&batcher->listed, added);
    return &batcher->listed.items[batcher->listed.count - 1];
}

static struct feed *take_warm(struct batcher *batcher, struct listed *listed)
{
    struct feed *feed = listed->warm;
    batcher->warm_count--;
    free(listed->warm_place);
    listed->warm = NULL;
    return feed;
}

void batcher_on_listing_began(struct batcher *batcher, const struct trial *trial)
{
    const struct test *source = trial->submission.test;
    if (!is_automatic(batcher, source) || !source->framework->takes_more_cases ||
        batcher->settings.only_lists)
        return;
    struct listed *listed = find_listed(batcher, source->name, trial->cell);
    size_t slots = find_pool(batcher, trial).slots / LARGER(batcher->settings.sources, 1);
    if (listed->warm || slots < 2)
        return;
    listed->is_over = false;
    listed->warm = feed_new(batcher->trials, source, trial->cell);
    listed->warm_place = place_of(trial);
    batcher->warm_count++;
    feed_warm_up(listed->warm, SMALLER(slots - 1, WARM_MAX));
}

void batcher_on_listing_ended(struct batcher *batcher, const struct trial *trial,
                              const struct outcome *outcome)
{
    const struct test *source = trial->submission.test;
    if (!is_automatic(batcher, source))
        return;
    struct listed *listed = find_listed(batcher, source->name, trial->cell);
    listed->is_over = true;
    if (outcome->kind != OUTCOME_RAN) {
        /* The next try must find a share. */
        if (listed->warm)
            feed_abandon(take_warm(batcher, listed));
        return;
    }
    /* A listing starts as a batch does. Its files were fetched for all that follow. */
    const Rrun__Exit *exit = outcome->exit;
    uint64_t waited_us = exit->files ? exit->files->waited_us : 0;
    listed->start_ms = JOB_MS + (exit->duration_us - SMALLER(waited_us, exit->duration_us)) / 1000;
    /* But it mostly leaves the GPU alone. */
    if (outcome->site->device)
        listed->start_ms = LARGER(listed->start_ms, SIZES_GPU_START_MS);
}

void batcher_on_idle(struct batcher *batcher)
{
    for (size_t i = 0; batcher->warm_count && i < batcher->listed.count; i++)
        if (batcher->listed.items[i].warm && batcher->listed.items[i].is_over)
            feed_abandon(take_warm(batcher, &batcher->listed.items[i]));
}

/* Gives the batches, which the caller frees. */
static struct trial_list *divide(struct batcher *batcher, const struct trial_list *trials,
                                 uint64_t start_ms, struct sizes *ret)
{
    auto_free struct sizes_case *cases = xalloc(trials->count * sizeof *cases);
    auto_free size_t *numbers = xalloc(trials->count * sizeof *numbers);
    for (size_t i = 0; i < trials->count; i++) {
        const struct test *test = trials->items[i]->submission.test;
        cases[i].expected_ms = results_expected_ms(batcher->trials->attempts.results, test->name);
        cases[i].joins_previous =
            i && string_is(test->case_group, trials->items[i - 1]->submission.test->case_group);
    }
    const struct trial *first = trials->items[0];
    struct sizes_pool pool = find_pool(batcher, first);
    pool.start_ms = start_ms;
    pool.batch_ms = first->submission.test->framework->takes_more_cases ? FEEDING_MS : start_ms;
    *ret = sizes_choose(cases, trials->count, pool, numbers);
    batcher->planned++;
    batcher->planned_ms += ret->work_ms;
    struct trial_list *batches = xalloc(ret->batches * sizeof *batches);
    for (size_t i = 0; i < trials->count; i++)
        array_push(&batches[numbers[i]], trials->items[i]);
    return batches;
}

static void submit_automatically(struct batcher *batcher, const struct gathering *gathering)
{
    const struct trial *first = gathering->trials.items[0];
    const struct test *test = first->submission.test;
    struct listed *listed = find_listed(batcher, test->source_name, first->cell);
    struct sizes sizes;
    auto_free struct trial_list *batches =
        divide(batcher, &gathering->trials, listed->start_ms, &sizes);
    bool is_warm = listed->warm && string_is(listed->warm_place, gathering->place);
    if (is_warm || (test->framework->takes_more_cases && sizes.batches > 1)) {
        feed_fill(is_warm ? take_warm(batcher, listed)
                          : feed_new(batcher->trials, test, first->cell),
                  batches, sizes.batches, sizes.slots, listed->start_ms);
        return;
    }
    for (size_t i = 0; i < sizes.batches; i++) {
        batch_submit(batches[i].items, batches[i].count);
        free(batches[i].items);
    }
}

void batcher_flush(struct batcher *batcher)
{
    array_each(gathering, &batcher->gatherings) {
        if (is_automatic(batcher, gathering->trials.items[0]->submission.test))
            submit_automatically(batcher, gathering);
        else
            batch_submit(gathering->trials.items, gathering->trials.count);
        free(gathering->trials.items);
        free(gathering->place);
    }
    batcher->gatherings.count = 0;
}

/* Takes `place` over. */
static struct trial_list *gathered_for(struct batcher *batcher, char *place)
{
    array_each(gathering, &batcher->gatherings) {
        if (string_is(gathering->place, place)) {
            free(place);
            return &gathering->trials;
        }
    }
    array_push(&batcher->gatherings, (struct gathering){ place });
    return &batcher->gatherings.items[batcher->gatherings.count - 1].trials;
}

void batcher_add(struct batcher *batcher, struct trial *trial)
{
    const struct test *test = trial->submission.test;
    size_t size = is_automatic(batcher, test) ? SIZE_MAX : (size_t)batcher->settings.size;
    auto_arena struct arena arena = { 0 };
    if (test->runs_alone || size <= 1 || !class_of(trial, &arena)) {
        single_submit(trial);
        return;
    }
    struct trial_list *gathered = gathered_for(batcher, place_of(trial));
    /* A group that no batch can hold may as well fill this one. */
    size_t needed = test->group_size && test->group_size <= size ? test->group_size : 1;
    if (gathered->count + needed > size) {
        batch_submit(gathered->items, gathered->count);
        gathered->count = 0;
    }
    array_push(gathered, trial);
}
