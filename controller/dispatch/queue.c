#include "controller/dispatch/queue.h"

#include <stdlib.h>
#include <sys/queue.h>
#include <uthash.h>

struct quota {
    char *name;
    uint32_t left;
    UT_hash_handle hh;
};

struct lane {
    struct queue *queue;
    struct buffer key;
    struct arena arena;
    struct placement placement;
    struct quota *quota; /* or NULL */
    struct lane *parent; /* the lane that it was derived from, or NULL */
    size_t excluded;     /* the index of a runner, or SIZE_MAX */
    bool may_return;     /* to the parent */
    bool has_suspects;
    ARRAY(struct queue_entry *) heap;
    struct known_fit {
        struct fit fit;
        unsigned generation;
    } * fits; /* by runner */
    TAILQ_ENTRY(lane) in_waiting;
    UT_hash_handle hh;
};

struct queue {
    const struct pool_settings *pool;
    char *require; /* all of --require, as one expression */
    size_t runner_count;
    struct lane *lanes;
    struct quota *quotas;       /* each in the arena of its first lane */
    TAILQ_HEAD(, lane) waiting; /* lanes that hold tasks */
    uint64_t last_order;
    struct buffer key; /* of the lane that is being looked for */
};

struct queue *queue_new(const struct pool_settings *pool, size_t runner_count)
{
    auto_strings struct strings parts = { 0 };
    array_each(text, &pool->require)
        strings_format(&parts, strstr(*text, "||") ? "(%s)" : "%s", *text);
    struct queue *queue = xalloc(sizeof *queue);
    *queue = (struct queue){ .pool = pool,
                             .require = parts.count ? strings_join(&parts, " && ") : NULL,
                             .runner_count = runner_count };
    TAILQ_INIT(&queue->waiting);
    return queue;
}

void queue_free(struct queue *queue)
{
    struct lane *lane = queue->lanes;
    HASH_CLEAR(hh, queue->lanes);
    HASH_CLEAR(hh, queue->quotas);
    while (lane) {
        struct lane *next = lane->hh.next;
        free(lane->heap.items);
        arena_clear(&lane->arena);
        buffer_clear(&lane->key);
        free(lane);
        lane = next;
    }
    buffer_clear(&queue->key);
    free(queue->require);
    free(queue);
}

static const char *copy_or_null(struct arena *arena, const char *text)
{
    return text ? arena_strdup(arena, text) : NULL;
}

/* Finds the lane of the queue's `key`, which it empties. */
static struct lane *find_or_make(struct queue *queue, bool *ret_is_new)
{
    struct lane *lane;
    struct buffer *key = &queue->key;
    HASH_FIND(hh, queue->lanes, key->data, key->size, lane);
    *ret_is_new = !lane;
    if (lane) {
        buffer_consume(key, key->size);
        return lane;
    }
    lane = xalloc(sizeof *lane);
    *lane = (struct lane){ .queue = queue, .key = *key, .excluded = SIZE_MAX };
    *key = (struct buffer){ 0 };
    lane->fits = arena_new(&lane->arena, struct known_fit, queue->runner_count);
    HASH_ADD_KEYPTR(hh, queue->lanes, lane->key.data, lane->key.size, lane);
    return lane;
}

static void add_key(const struct placement *placement, struct buffer *key)
{
    const uint64_t numbers[] = { (uint64_t)placement->gpus, placement->exclusive,
                                 placement->slots,          placement->gpu_memory_bytes,
                                 placement->gpu_millionths, (uintptr_t)placement->avoid };
    const char *texts[] = { placement->require, placement->unsupported, placement->host,
                            placement->device,  placement->kind,        placement->driver,
                            placement->quota,   placement->recorded_on };
    buffer_add(key, numbers, sizeof numbers);
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        buffer_add(key, texts[i] ? "=" : "-", 1);
        if (texts[i])
            buffer_add_field(key, texts[i]);
    }
}

static struct quota *quota_for(struct queue *queue, const struct placement *placement,
                               struct arena *arena)
{
    struct quota *quota;
    HASH_FIND_STR(queue->quotas, placement->quota, quota);
    if (quota)
        return quota;
    quota = arena_new(arena, struct quota, 1);
    *quota = (struct quota){ arena_strdup(arena, placement->quota), placement->quota_size };
    HASH_ADD_STR(queue->quotas, name, quota);
    return quota;
}

struct lane *queue_lane_for(struct queue *queue, const struct placement *placement)
{
    const struct pool_settings *pool = queue->pool;
    bool is_new;
    add_key(placement, &queue->key);
    struct lane *lane = find_or_make(queue, &is_new);
    if (!is_new)
        return lane;
    struct arena *arena = &lane->arena;
    lane->placement = (struct placement){
        .require =
            placement->require && queue->require
                ? arena_format(arena, "(%s) && %s", placement->require, queue->require)
                : copy_or_null(arena, placement->require ? placement->require : queue->require),
        .unsupported = copy_or_null(arena, placement->unsupported),
        .gpus = placement->gpus >= 0 ? placement->gpus : pool->gpus,
        .exclusive = placement->exclusive || pool->exclusive,
        .host = copy_or_null(arena, placement->host),
        .device = copy_or_null(arena, placement->device),
        .kind = copy_or_null(arena, placement->kind),
        .recorded_on = copy_or_null(arena, placement->recorded_on),
        .avoid = placement->avoid,
        .driver = copy_or_null(arena, placement->driver),
        .slots = placement->slots,
        .gpu_memory_bytes =
            placement->gpu_memory_bytes ? placement->gpu_memory_bytes : pool->gpu_memory_bytes,
        .gpu_millionths = placement->gpu_millionths,
    };
    lane->quota = placement->quota ? quota_for(queue, placement, arena) : NULL;
    return lane;
}

static struct lane *derive(struct lane *parent, const char *suffix)
{
    bool is_new;
    buffer_add(&parent->queue->key, parent->key.data, parent->key.size);
    buffer_add_text(&parent->queue->key, suffix);
    struct lane *lane = find_or_make(parent->queue, &is_new);
    lane->placement = parent->placement;
    lane->quota = parent->quota;
    lane->has_suspects |= parent->has_suspects;
    lane->parent = parent;
    return lane;
}

/* The nearest lane that tasks never return from. Only such a lane may get a lasting exclusion, or a
 * passing one in between would become lasting too. */
static struct lane *lasting(struct lane *lane)
{
    while (lane->may_return)
        lane = lane->parent;
    return lane;
}

struct lane *lane_without(struct lane *lane, size_t runner_index, bool may_return)
{
    lane = may_return ? lane : lasting(lane);
    auto_free char *suffix = xformat(" -%zu%s", runner_index, may_return ? "?" : "");
    struct lane *less = derive(lane, suffix);
    less->excluded = runner_index;
    less->may_return = may_return;
    return less;
}

struct lane *lane_of_suspects(struct lane *lane)
{
    lane = lasting(lane);
    struct lane *suspects = derive(lane, " !");
    suspects->has_suspects = true;
    return suspects;
}

struct lane *queue_next_lane(const struct queue *queue, const struct lane *after)
{
    return after ? TAILQ_NEXT(after, in_waiting) : TAILQ_FIRST(&queue->waiting);
}

const struct placement *lane_placement(const struct lane *lane)
{
    return &lane->placement;
}

bool lane_has_suspects(const struct lane *lane)
{
    return lane->has_suspects;
}

bool lane_is_over_quota(const struct lane *lane)
{
    return lane->quota && !lane->quota->left;
}

void lane_take_quota(struct lane *lane)
{
    if (lane->quota)
        lane->quota->left--;
}

bool lane_return_quota(struct lane *lane)
{
    return lane->quota && lane->quota->left++ == 0;
}

struct fit lane_fit(struct lane *lane, const struct standing *runner)
{
    struct known_fit *known = &lane->fits[runner->index];
    if (known->generation == runner->generation)
        return known->fit;
    known->generation = runner->generation;
    known->fit = fit_of(&lane->placement, &lane->queue->pool->devices, runner);
    for (const struct lane *step = lane; step; step = step->parent)
        if (step->excluded == runner->index)
            known->fit.kind = FIT_BARRED;
    return known->fit;
}

struct queue_entry *lane_first(const struct lane *lane)
{
    return lane->heap.count ? lane->heap.items[0] : NULL;
}

bool lane_return(struct lane *lane)
{
    for (struct queue_entry *entry; lane->may_return && (entry = lane_first(lane));) {
        queue_remove(entry);
        lane_add(lane->parent, entry);
    }
    return lane->may_return;
}

bool queue_goes_before(const struct queue_entry *a, const struct queue_entry *b)
{
    return a->expected_ms != b->expected_ms ? a->expected_ms > b->expected_ms : a->order < b->order;
}

static void put(struct lane *lane, size_t place, struct queue_entry *entry)
{
    lane->heap.items[place] = entry;
    entry->place = (uint32_t)place;
}

/* Fills the hole at `place` with the entry, moving up or down as the order asks. */
static void sift(struct lane *lane, size_t place, struct queue_entry *entry)
{
    struct queue_entry **heap = lane->heap.items;
    for (; place && queue_goes_before(entry, heap[(place - 1) / 2]); place = (place - 1) / 2)
        put(lane, place, heap[(place - 1) / 2]);
    for (size_t child; (child = 2 * place + 1) < lane->heap.count; place = child) {
        if (child + 1 < lane->heap.count && queue_goes_before(heap[child + 1], heap[child]))
            child++;
        if (!queue_goes_before(heap[child], entry))
            break;
        put(lane, place, heap[child]);
    }
    put(lane, place, entry);
}

void lane_add_new(struct lane *lane, struct queue_entry *entry, uint64_t expected_ms)
{
    *entry = (struct queue_entry){ .expected_ms = expected_ms, .order = ++lane->queue->last_order };
    lane_add(lane, entry);
}

void lane_add(struct lane *lane, struct queue_entry *entry)
{
    if (!lane->heap.count)
        TAILQ_INSERT_TAIL(&lane->queue->waiting, lane, in_waiting);
    entry->lane = lane;
    entry->is_queued = true;
    array_push(&lane->heap, entry);
    sift(lane, lane->heap.count - 1, entry);
}

void queue_remove(struct queue_entry *entry)
{
    struct lane *lane = entry->lane;
    if (!entry->is_queued)
        return;
    entry->is_queued = false;
    struct queue_entry *last = lane->heap.items[--lane->heap.count];
    if (last != entry)
        sift(lane, entry->place, last);
    if (!lane->heap.count)
        TAILQ_REMOVE(&lane->queue->waiting, lane, in_waiting);
}
