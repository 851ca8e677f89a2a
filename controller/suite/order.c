#include "controller/suite/order.h"

#include <stdlib.h>
#include <uthash.h>

struct order_lock {
    bool held;
    struct step_queue waiting;
    UT_hash_handle hh;
};

void order_init(struct order *order)
{
    *order = (struct order){ 0 };
    STAILQ_INIT(&order->ready);
    STAILQ_INIT(&order->serial);
}

static struct order_lock *find_lock(struct order *order, const char *name)
{
    struct order_lock *lock;
    HASH_FIND_STR(order->locks, name, lock);
    if (!lock) {
        lock = arena_new(&order->arena, struct order_lock, 1);
        STAILQ_INIT(&lock->waiting);
        HASH_ADD_KEYPTR(hh, order->locks, name, strlen(name), lock);
    }
    return lock;
}

/* What a round knows of the test at each position. */
struct round_place {
    struct step *step;
    struct strings *folders; /* if it is a leader */
};

static struct step *add_step(struct order *order, const struct test *test,
                             struct round_place *places)
{
    struct step *step = arena_new(&order->arena, struct step, 1);
    step->test = test;
    array_push(&order->steps, step);
    if (!test->links->leader)
        return step;
    struct strings **folders = &places[test->links->leader->position].folders;
    if (!*folders) {
        *folders = arena_new(&order->arena, struct strings, 1);
        array_push(&order->folder_lists, *folders);
    }
    step->folders = *folders;
    return step;
}

static void connect_step(struct order *order, struct step *step, const struct round_place *places)
{
    array_each(test, &step->test->links->after) {
        struct step *earlier = places[(*test)->position].step;
        if (earlier) {
            array_push(&earlier->followers, step);
            step->waits_for++;
        }
    }
    array_each(test, &step->test->links->setups)
        if (places[(*test)->position].step)
            array_push(&step->setups, places[(*test)->position].step);
    if (!step->waits_for)
        STAILQ_INSERT_TAIL(&order->ready, step, in_queue);
}

void order_add_round(struct order *order, const struct tests *tests)
{
    auto_free struct round_place *places = xalloc((tests->count + 1) * sizeof *places);
    size_t first = order->steps.count;
    array_each(test, tests)
        if ((*test)->selected && (*test)->links)
            places[(*test)->position].step = add_step(order, *test, places);
    for (size_t i = first; i < order->steps.count; i++)
        connect_step(order, order->steps.items[i], places);
}

static struct step *pop(struct step_queue *queue)
{
    struct step *step = STAILQ_FIRST(queue);
    if (step)
        STAILQ_REMOVE_HEAD(queue, in_queue);
    return step;
}

static struct step *next_candidate(struct order *order)
{
    for (; order->freed.count; order->freed.count--) {
        struct order_lock *lock = order->freed.items[order->freed.count - 1];
        if (!lock->held && !STAILQ_EMPTY(&lock->waiting))
            return pop(&lock->waiting);
    }
    return pop(&order->ready);
}

/* A step takes all of its locks at once or none, so no two can wait for each other. */
static struct step_queue *find_obstacle(struct order *order, const struct step *step)
{
    if (step->test->links->serial)
        return &order->serial;
    list_each(name, step->test->links->locks) {
        struct order_lock *lock = find_lock(order, *name);
        if (lock->held)
            return &lock->waiting;
    }
    return NULL;
}

/* As in ctest, a setup that was skipped holds nothing up. */
static bool setup_succeeded(enum status status)
{
    return status == STATUS_PASS || status == STATUS_FLAKY || status == STATUS_XPASS ||
           status == STATUS_SKIP;
}

static int compare_places(const void *a, const void *b)
{
    size_t left = *(const size_t *)a, right = *(const size_t *)b;
    return (left > right) - (left < right);
}

/* A step gets what was written by those that it waited for, and by theirs. A fixture's many users
 * do not get each other's files, unless locks put them in an order. */
static void inherit_folders(struct step *step)
{
    const struct test_links *links = step->test->links;
    for (size_t i = 0; (links->locks || links->serial) && i < step->folders->count; i++)
        array_push(&step->inherited, i);
    array_sort(&step->inherited, compare_places);
    step->earlier = xalloc((step->inherited.count + 1) * sizeof *step->earlier);
    size_t count = 0;
    array_each(place, &step->inherited) {
        if (count && *place == step->inherited.items[count - 1])
            continue;
        step->earlier[count] = step->folders->items[*place];
        step->inherited.items[count++] = *place;
    }
    step->inherited.count = count;
}

static void forget_folders(struct step *step)
{
    free(step->earlier);
    free(step->inherited.items);
    step->earlier = NULL;
    memset(&step->inherited, 0, sizeof step->inherited);
}

static struct step *start(struct order *order, struct step *step)
{
    step->started = true;
    if (step->folders)
        inherit_folders(step);
    list_each(name, step->test->links->locks)
        find_lock(order, *name)->held = true;
    array_each(setup, &step->setups)
        if (!setup_succeeded((*setup)->status))
            step->failed_setup = *setup;
    return step;
}

/* With nothing running and nothing able to start, what is left waits in or behind a cycle. */
static void give_up_the_rest(struct order *order)
{
    for (; order->first_unstarted < order->steps.count; order->first_unstarted++) {
        struct step *step = order->steps.items[order->first_unstarted];
        if (!step->started) {
            step->in_cycle = true;
            STAILQ_INSERT_TAIL(&order->serial, step, in_queue);
        }
    }
}

/* Only a step's end makes others ready, so none is given out while a serial one runs. */
struct step *order_next(struct order *order, bool idle)
{
    for (struct step *step; (step = next_candidate(order));) {
        struct step_queue *obstacle = find_obstacle(order, step);
        if (!obstacle)
            return start(order, step);
        STAILQ_INSERT_TAIL(obstacle, step, in_queue);
    }
    if (idle && STAILQ_EMPTY(&order->serial))
        give_up_the_rest(order);
    struct step *step = idle ? pop(&order->serial) : NULL;
    return step ? start(order, step) : NULL;
}

void order_add_folder(struct step *step, const char *folder)
{
    array_push(&step->inherited, step->folders->count);
    strings_add(step->folders, folder);
}

void order_finish(struct order *order, struct step *step, enum status status)
{
    step->status = status;
    list_each(name, step->test->links->locks) {
        struct order_lock *lock = find_lock(order, *name);
        lock->held = false;
        array_push(&order->freed, lock);
    }
    array_each(follower, &step->followers) {
        array_each(place, &step->inherited)
            array_push(&(*follower)->inherited, *place);
        if (--(*follower)->waits_for == 0 && !(*follower)->in_cycle)
            STAILQ_INSERT_TAIL(&order->ready, *follower, in_queue);
    }
    forget_folders(step);
}

void order_clear(struct order *order)
{
    array_each(step, &order->steps) {
        forget_folders(*step);
        free((*step)->followers.items);
        free((*step)->setups.items);
    }
    array_each(folders, &order->folder_lists)
        strings_clear(*folders);
    HASH_CLEAR(hh, order->locks);
    free(order->steps.items);
    free(order->freed.items);
    free(order->folder_lists.items);
    arena_clear(&order->arena);
}
