/* Tasks that may run in the same places share a lane, so that a runner looks at each lane once
 * instead of at each task. A lane is a heap, longest first. */
#include "controller/dispatch/state.h"

#include <stdlib.h>

static const char *copy_or_null(struct arena *arena, const char *text)
{
    return text ? arena_strdup(arena, text) : NULL;
}

/* Takes the key. */
static struct lane *find_or_make(struct dispatch *dispatch, char *key, bool *ret_is_new)
{
    struct lane *lane;
    HASH_FIND_STR(dispatch->lanes, key, lane);
    *ret_is_new = !lane;
    if (lane) {
        free(key);
        return lane;
    }
    lane = xalloc(sizeof *lane);
    lane->key = key;
    lane->fits = arena_new(&lane->arena, struct known_fit, dispatch->runner_count);
    HASH_ADD_STR(dispatch->lanes, key, lane);
    return lane;
}

static char *key_of(const struct placement *placement)
{
    const char *texts[] = { placement->require, placement->unsupported, placement->host,
                            placement->device, placement->kind };
    auto_buffer struct buffer key = { 0 };
    buffer_format(&key, "%d %d %p", placement->gpus, placement->exclusive,
                  (const void *)placement->avoid);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        buffer_format(&key, " %zu:%s", texts[i] ? strlen(texts[i]) + 1 : 0,
                      texts[i] ? texts[i] : "");
    return xstrdup(buffer_text(&key));
}

struct lane *lane_for(struct dispatch *dispatch, const struct placement *placement)
{
    const struct pool_settings *pool = &dispatch->pool;
    bool is_new;
    struct lane *lane = find_or_make(dispatch, key_of(placement), &is_new);
    if (!is_new)
        return lane;
    struct arena *arena = &lane->arena;
    lane->placement = (struct placement){
        .require =
            placement->require && dispatch->require
                ? arena_format(arena, "(%s) && %s", placement->require, dispatch->require)
                : copy_or_null(arena, placement->require ? placement->require : dispatch->require),
        .unsupported = copy_or_null(arena, placement->unsupported),
        .gpus = placement->gpus >= 0 ? placement->gpus : pool->gpus,
        .exclusive = placement->exclusive || pool->exclusive,
        .host = copy_or_null(arena, placement->host),
        .device = copy_or_null(arena, placement->device),
        .kind = copy_or_null(arena, placement->kind),
        .avoid = placement->avoid,
    };
    return lane;
}

static struct lane *derive(struct dispatch *dispatch, struct lane *parent, char *key)
{
    bool is_new;
    struct lane *lane = find_or_make(dispatch, key, &is_new);
    lane->placement = parent->placement;
    lane->suspects |= parent->suspects;
    lane->parent = parent;
    return lane;
}

/* A lane that tasks may return from never has a lasting one below it. */
static struct lane *lasting(struct lane *lane)
{
    while (lane->may_return)
        lane = lane->parent;
    return lane;
}

struct lane *lane_without(struct dispatch *dispatch, struct lane *lane, const struct runner *runner,
                          bool may_return)
{
    lane = may_return ? lane : lasting(lane);
    struct lane *less =
        derive(dispatch, lane,
               xformat("%s -%td%s", lane->key, runner - dispatch->runners, may_return ? "?" : ""));
    less->excluded = runner;
    less->may_return = may_return;
    return less;
}

struct lane *lane_of_suspects(struct dispatch *dispatch, struct lane *lane)
{
    lane = lasting(lane);
    struct lane *suspects = derive(dispatch, lane, xformat("%s !", lane->key));
    suspects->suspects = true;
    return suspects;
}

struct fit lane_fit(struct lane *lane, const struct runner *runner)
{
    const struct dispatch *dispatch = runner->dispatch;
    struct known_fit *known = &lane->fits[runner - dispatch->runners];
    if (known->generation == runner->generation)
        return known->fit;
    known->generation = runner->generation;
    known->fit = fit_of(&lane->placement, &dispatch->pool.devices, &runner->standing);
    for (const struct lane *step = lane; step; step = step->parent)
        if (step->excluded == runner)
            known->fit.kind = FIT_BARRED;
    return known->fit;
}

bool task_goes_before(const struct task *a, const struct task *b)
{
    return a->expected_ms != b->expected_ms ? a->expected_ms > b->expected_ms : a->order < b->order;
}

static void put(struct lane *lane, size_t place, struct task *task)
{
    lane->heap.items[place] = task;
    task->place = (uint32_t)place;
}

/* Fills the hole at `place` with the task, moving up or down as the order asks. */
static void sift(struct lane *lane, size_t place, struct task *task)
{
    struct task **heap = lane->heap.items;
    for (; place && task_goes_before(task, heap[(place - 1) / 2]); place = (place - 1) / 2)
        put(lane, place, heap[(place - 1) / 2]);
    for (size_t child; (child = 2 * place + 1) < lane->heap.count; place = child) {
        if (child + 1 < lane->heap.count && task_goes_before(heap[child + 1], heap[child]))
            child++;
        if (!task_goes_before(heap[child], task))
            break;
        put(lane, place, heap[child]);
    }
    put(lane, place, task);
}

void lane_add(struct lane *lane, struct task *task)
{
    if (!lane->heap.count)
        TAILQ_INSERT_TAIL(&task->dispatch->waiting, lane, in_waiting);
    task->lane = lane;
    task->queued = true;
    array_push(&lane->heap, task);
    sift(lane, lane->heap.count - 1, task);
    schedule_soon(task->dispatch, NULL);
}

void lane_remove(struct task *task)
{
    struct lane *lane = task->lane;
    if (!task->queued)
        return;
    task->queued = false;
    struct task *last = lane->heap.items[--lane->heap.count];
    if (last != task)
        sift(lane, task->place, last);
    if (!lane->heap.count)
        TAILQ_REMOVE(&task->dispatch->waiting, lane, in_waiting);
}

void lanes_free(struct dispatch *dispatch)
{
    struct lane *lane = dispatch->lanes;
    HASH_CLEAR(hh, dispatch->lanes);
    while (lane) {
        struct lane *next = lane->hh.next;
        array_each(task, &lane->heap) {
            if ((*task)->launch)
                launch_free((*task)->launch);
            free((*task)->setback);
            free(*task);
        }
        free(lane->heap.items);
        arena_clear(&lane->arena);
        free(lane->key);
        free(lane);
        lane = next;
    }
}
