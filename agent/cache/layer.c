#include "agent/cache/layer.h"

#include "agent/cache/change_watch.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"
#include "base/path.h"
#include "base/work.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/queue.h>
#include <uthash.h>

enum {
    IDLE_LAYERS_MAX = 64,
    TRIM_DELAY_MS = 200,
    /* Going well below the limit keeps the whole store from being listed for every new file. */
    TRIM_TO_PERCENT = 80,
    /* A call with one program checks its layer twice, and would gain nothing from a watch. */
    CHECKS_BEFORE_WATCH = 2,
    WATCHED_ENTRIES_LEAST = 256
};

struct layer {
    struct layers *layers;
    char name[24];
    atomic_bool is_damaged;

    pthread_mutex_t check_lock; /* for the next two */
    uint64_t check_count;       /* since it was last idle */
    struct change_watch *watch;

    /* Only the loop uses these. */
    struct digest key;
    bool is_shared;
    unsigned users;
    TAILQ_ENTRY(layer) in_idle;
    UT_hash_handle hh;
};

struct layers {
    struct store *store;
    int trees_fd;
    struct layer *by_key;
    TAILQ_HEAD(, layer) idle;
    size_t idle_count;
    uint64_t last_number;

    struct workers *cleaner;
    struct watch trim_timer;
    bool is_trimming, is_trim_wanted, is_disk_full;
    bool is_over_limit; /* these three are the running trim's */
    unsigned trim_percent;
    uint64_t trim_pause_ms;
};

static void unshare_layer(struct layer *layer)
{
    if (layer->is_shared && layer->layers->by_key)
        HASH_DEL(layer->layers->by_key, layer);
    layer->is_shared = false;
}

static void remove_layer(void *context)
{
    struct layer *layer = context;
    (void)folder_remove(layer->layers->trees_fd, layer->name);
    free(layer);
}

static void discard(struct layer *layer)
{
    unshare_layer(layer);
    work_submit(layer->layers->cleaner, remove_layer, NULL, layer);
}

static void drop_idle(struct layers *layers, size_t keep)
{
    for (; layers->idle_count > keep; layers->idle_count--) {
        struct layer *oldest = TAILQ_FIRST(&layers->idle);
        TAILQ_REMOVE(&layers->idle, oldest, in_idle);
        discard(oldest);
    }
}

/* Files in use can keep the store over its limit. Listing it again and again would then take a core
 * from the tests, so that gets a tenth of the time. */
static void trim(void *context)
{
    struct layers *layers = context;
    uint64_t start_ms = clock_ms();
    store_trim(layers->store, layers->trim_percent);
    layers->trim_pause_ms = store_is_over_limit(layers->store) ? (clock_ms() - start_ms) * 10 : 0;
}

static void plan_trim(struct layers *layers)
{
    layers->is_trim_wanted = true;
    if (layers->is_trimming)
        return;
    if (layers->is_disk_full)
        watch_soon(&layers->trim_timer);
    else if (!layers->trim_timer.armed)
        watch_after(&layers->trim_timer, TRIM_DELAY_MS + layers->trim_pause_ms);
}

static void on_trimmed(void *context)
{
    struct layers *layers = context;
    layers->is_trimming = false;
    if (layers->is_trim_wanted)
        plan_trim(layers);
}

static void measure(void *context)
{
    struct layers *layers = context;
    layers->is_over_limit = store_is_over_limit(layers->store);
}

static void on_measured(void *context)
{
    struct layers *layers = context;
    if (!layers->is_disk_full && !layers->is_over_limit) {
        on_trimmed(layers);
        return;
    }
    drop_idle(layers, 0);
    layers->trim_percent = layers->is_disk_full ? 0 : TRIM_TO_PERCENT;
    layers->is_disk_full = false;
    work_submit(layers->cleaner, trim, on_trimmed, layers);
}

static void start_trim_if_needed(void *context)
{
    struct layers *layers = context;
    layers->is_trim_wanted = false;
    layers->is_trimming = true;
    work_submit(layers->cleaner, measure, on_measured, layers);
}

void layers_note_error(struct layers *layers, const struct error *err)
{
    if (err->code != ENOSPC && err->code != EDQUOT)
        return;
    layers->is_disk_full = true;
    plan_trim(layers);
}

struct layers *layers_open(struct store *store, int work_fd, struct error *err)
{
    int trees_fd = folder_open(work_fd, "trees");
    if (trees_fd < 0) {
        error_format(err, errno, "cannot open the state folder");
        return NULL;
    }
    struct layers *layers = xalloc(sizeof *layers);
    *layers = (struct layers){ .store = store, .trees_fd = trees_fd, .cleaner = workers_new(1) };
    TAILQ_INIT(&layers->idle);
    watch_init_timer(&layers->trim_timer, start_trim_if_needed, layers);
    return layers;
}

void layers_close(struct layers *layers)
{
    if (!layers)
        return;
    workers_free(layers->cleaner);
    list_each_safe(layer, &layers->idle, in_idle) {
        unshare_layer(layer);
        remove_layer(layer);
    }
    if (layers->is_disk_full || store_is_over_limit(layers->store))
        store_trim(layers->store, layers->is_disk_full ? 0 : TRIM_TO_PERCENT);
    watch_clear(&layers->trim_timer);
    fd_close(&layers->trees_fd);
    free(layers);
}

static struct layer *find_whole(struct layers *layers, const struct digest *key)
{
    struct layer *layer;
    HASH_FIND(hh, layers->by_key, key, sizeof *key, layer);
    if (!layer || !layer->is_damaged)
        return layer;
    unshare_layer(layer);
    return NULL;
}

struct layer *layer_find(struct layers *layers, const struct digest *key)
{
    struct layer *layer = find_whole(layers, key);
    if (layer && layer->users++ == 0) {
        TAILQ_REMOVE(&layers->idle, layer, in_idle);
        layers->idle_count--;
    }
    return layer;
}

struct layer *layer_new(struct layers *layers)
{
    struct layer *layer = xalloc(sizeof *layer);
    *layer =
        (struct layer){ .layers = layers, .users = 1, .check_lock = PTHREAD_MUTEX_INITIALIZER };
    snprintf(layer->name, sizeof layer->name, "%" PRIu64, ++layers->last_number);
    return layer;
}

void layer_share(struct layer *layer, const struct digest *key)
{
    if (find_whole(layer->layers, key))
        return;
    layer->key = *key;
    layer->is_shared = true;
    HASH_ADD(hh, layer->layers->by_key, key, sizeof layer->key, layer);
}

static void free_watch(void *context)
{
    change_watch_free(context);
}

void layer_release(struct layer *layer)
{
    if (!layer || --layer->users)
        return;
    struct layers *layers = layer->layers;
    if (layer->watch)
        work_submit(layers->cleaner, free_watch, NULL, layer->watch);
    layer->watch = NULL;
    layer->check_count = 0;
    if (layer->is_shared && !layer->is_damaged) {
        TAILQ_INSERT_TAIL(&layers->idle, layer, in_idle);
        layers->idle_count++;
        drop_idle(layers, IDLE_LAYERS_MAX);
    } else {
        discard(layer);
    }
    plan_trim(layers);
}

const char *layer_name(const struct layer *layer)
{
    return layer->name;
}

int layer_open(const struct layer *layer, struct error *err)
{
    int trees_fd = layer->layers->trees_fd;
    int fd = mkdirat(trees_fd, layer->name, 0755) < 0 ? -1 : folder_open(trees_fd, layer->name);
    return fd < 0 ? error_set(err, errno, "cannot write to the runner's cache") : fd;
}

static bool is_entry_intact(const Rrun__Entry *entry, int root_fd)
{
    const char *path = path_from_root(text_of(entry->path));
    struct object object = entry_object(entry);
    struct stat info;
    return entry->kind == RRUN__ENTRY__KIND__FILE
               ? object_is_intact(&object, root_fd, path)
               : fstatat(root_fd, path, &info, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool check_each_entry(struct layer *layer, const Rrun__Entry *const *entries, size_t count)
{
    auto_close int root_fd = folder_open(layer->layers->trees_fd, layer->name);
    if (root_fd < 0)
        return false;
    /* The watch comes first, so that no change falls between the two. */
    if (layer->check_count++ == CHECKS_BEFORE_WATCH && count >= WATCHED_ENTRIES_LEAST)
        layer->watch = change_watch_new(root_fd, entries, count);
    for (size_t i = 0; i < count; i++)
        if (!is_entry_intact(entries[i], root_fd))
            return false;
    return true;
}

/* The lock spans the whole check, since only the first to ask the watch hears of a change. */
bool layer_is_intact(struct layer *layer, const Rrun__Entry *const *entries, size_t count)
{
    loop_expect_off("checking a layer");
    pthread_mutex_lock(&layer->check_lock);
    bool is_intact = !layer->is_damaged && (change_watch_saw_nothing(layer->watch) ||
                                            check_each_entry(layer, entries, count));
    layer->is_damaged = !is_intact;
    pthread_mutex_unlock(&layer->check_lock);
    return is_intact;
}
