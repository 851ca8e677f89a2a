/* A new layer is written in steps on a worker. Each step links the files that have arrived since
 * the last, and goes on through the entries until enough files are missing again. */
#include "agent/trees/fill.h"

#include "agent/cache/layer_writer.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    /* Enough to keep a distant link busy, and few enough to ask for in one turn of the loop. */
    MISSING_FILES_MAX = 2048
};

struct missing_file {
    struct want want;
    const Rrun__Entry *entry;
    TAILQ_ENTRY(missing_file) in_fill;
};

typedef ARRAY(struct missing_file *) missing_files;

/* What a step may change. The loop looks at it only between steps. */
struct fill_progress {
    struct layer_writer *writer;
    size_t next_entry, missing_count;
    missing_files to_link, to_fetch;
    bool is_complete, has_ended;
    struct error err;
};

struct fill {
    const struct tree *tree;
    struct digest key;
    struct cache *cache;
    struct workers *workers;
    struct supplier *supplier;
    fill_callback *done;
    void *context;

    struct layer *layer;
    struct fill_progress progress;
    bool is_stepping;
    TAILQ_HEAD(, missing_file) wanted;
    missing_files arrived;
    atomic_bool is_cancelled;
    Rrun__Exit__Outcome failure;
    struct error *fetch_error;
};

static struct missing_file *missing_file_new(const struct tree *tree, size_t place)
{
    struct missing_file *file = xalloc(sizeof *file);
    uint32_t index = tree->selection.entries.items[place];
    size_t own_count = tree->parts.entries.count - tree->borrowed.count;
    file->entry = tree->chosen.items[place];
    file->want = (struct want){ .need = RRUN__NEED__INIT, .object = entry_object(file->entry) };
    file->want.need.tree = index < own_count ? tree->id : tree->parts.base;
    file->want.need.entry = index < own_count ? index : tree->borrowed.items[index - own_count];
    return file;
}

static int link_arrived(struct fill_progress *progress)
{
    array_each(file, &progress->to_link) {
        int result = layer_writer_add(progress->writer, (*file)->entry, &progress->err);
        if (result == STORE_MISSING)
            return error_set(&progress->err, 0,
                             "%s was evicted from the runner's cache as it arrived",
                             text_of((*file)->entry->path));
        if (result < 0)
            return -1;
        progress->missing_count--;
    }
    return 0;
}

static int add_entries(struct fill *fill)
{
    const struct tree *tree = fill->tree;
    struct fill_progress *progress = &fill->progress;
    if (!progress->writer) {
        int root_fd = layer_open(fill->layer, &progress->err);
        if (root_fd < 0)
            return -1;
        progress->writer = layer_writer_new(fill->cache->store, root_fd);
    }
    if (link_arrived(progress) < 0)
        return -1;
    while (progress->next_entry < tree->chosen.count &&
           progress->missing_count < MISSING_FILES_MAX) {
        size_t place = progress->next_entry++;
        int result =
            fill->is_cancelled
                ? -1
                : layer_writer_add(progress->writer, tree->chosen.items[place], &progress->err);
        if (result < 0)
            return -1;
        if (result == STORE_MISSING) {
            array_push(&progress->to_fetch, missing_file_new(tree, place));
            progress->missing_count++;
        }
    }
    return 0;
}

static void step(void *context)
{
    struct fill *fill = context;
    const struct tree *tree = fill->tree;
    struct fill_progress *progress = &fill->progress;
    bool has_failed = fill->is_cancelled || add_entries(fill) < 0;
    if (!has_failed && progress->missing_count)
        return;
    for (size_t i = tree->chosen.count; !has_failed && i--;)
        if (tree->chosen.items[i]->kind == RRUN__ENTRY__KIND__FOLDER)
            layer_writer_seal(progress->writer, tree->chosen.items[i]);
    layer_writer_free(progress->writer);
    progress->is_complete = !has_failed;
    progress->has_ended = true;
}

static void drop_wanted(struct fill *fill, struct missing_file *file)
{
    want_end(&file->want);
    TAILQ_REMOVE(&fill->wanted, file, in_fill);
    free(file);
}

static void finish(struct fill *fill)
{
    struct fill_progress *progress = &fill->progress;
    list_each_safe(file, &fill->wanted, in_fill)
        drop_wanted(fill, file);
    bool has_layer = progress->is_complete && !fill->is_cancelled;
    if (progress->is_complete)
        layer_share(fill->layer, &fill->key);
    if (!has_layer)
        layer_release(fill->layer);
    fill->done(fill->context, has_layer ? fill->layer : NULL, fill->failure,
               fill->fetch_error ? fill->fetch_error : &progress->err);
    free(progress->to_link.items);
    free(progress->to_fetch.items);
    free(fill->arrived.items);
    free(fill->fetch_error);
    free(fill);
}

static void on_stepped(void *context);

static void start_step(struct fill *fill)
{
    if (fill->is_stepping)
        return;
    missing_files empty = fill->progress.to_link;
    fill->progress.to_link = fill->arrived;
    fill->arrived = empty;
    fill->is_stepping = true;
    work_submit(fill->workers, step, on_stepped, fill);
}

/* The newest wants end first, so that none of them is asked for in place of an older one. */
void fill_cancel(struct fill *fill)
{
    fill->is_cancelled = true;
    struct missing_file *file;
    TAILQ_FOREACH(file, &fill->wanted, in_fill)
        want_end(&file->want);
    start_step(fill);
}

static void on_fetched(struct want *want, int result, const struct error *err)
{
    struct fill *fill = want->context;
    struct missing_file *file = (struct missing_file *)want;
    if (result == 0) {
        array_push(&fill->arrived, file);
        start_step(fill);
        return;
    }
    fill->fetch_error = xalloc(sizeof *err);
    *fill->fetch_error = *err;
    if (result == STORE_MISMATCH) {
        fill->failure = RRUN__EXIT__OUTCOME__INPUT_CHANGED;
        error_format(fill->fetch_error, 0, "%s changed while it was being sent",
                     text_of(file->entry->path));
    }
    fill_cancel(fill);
}

static void on_stepped(void *context)
{
    struct fill *fill = context;
    struct fill_progress *progress = &fill->progress;
    fill->is_stepping = false;
    array_each(file, &progress->to_link)
        drop_wanted(fill, *file);
    array_each(file, &progress->to_fetch) {
        TAILQ_INSERT_HEAD(&fill->wanted, *file, in_fill);
        (*file)->want.done = on_fetched;
        (*file)->want.context = fill;
        if (!progress->has_ended && !fill->is_cancelled)
            want_begin(&(*file)->want, fill->supplier);
    }
    progress->to_link.count = progress->to_fetch.count = 0;
    if (progress->has_ended)
        finish(fill);
    else if (fill->arrived.count || fill->is_cancelled)
        start_step(fill);
}

static void start_new_layer(struct fill *fill)
{
    fill->layer = layer_new(fill->cache->layers);
    fill->is_stepping = false;
    start_step(fill);
}

static void check_found(void *context)
{
    struct fill *fill = context;
    fill->progress.is_complete =
        layer_is_intact(fill->layer, fill->tree->chosen.items, fill->tree->chosen.count);
}

static void on_checked(void *context)
{
    struct fill *fill = context;
    if (fill->progress.is_complete) {
        finish(fill);
    } else {
        layer_release(fill->layer);
        start_new_layer(fill);
    }
}

struct fill *fill_start(const struct tree *tree, const struct digest *key, struct cache *cache,
                        struct workers *workers, struct supplier *supplier, fill_callback *done,
                        void *context)
{
    struct fill *fill = xalloc(sizeof *fill);
    *fill = (struct fill){ tree,
                           *key,
                           cache,
                           workers,
                           supplier,
                           done,
                           context,
                           .layer = layer_find(cache->layers, key),
                           .is_stepping = true,
                           .failure = RRUN__EXIT__OUTCOME__FAULT };
    TAILQ_INIT(&fill->wanted);
    if (fill->layer)
        work_submit(workers, check_found, on_checked, fill);
    else
        start_new_layer(fill);
    return fill;
}
