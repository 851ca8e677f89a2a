#include "agent/files/layer.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

enum {
    IDLE_LAYERS_MAX = 64,
    TIDY_DELAY_MS = 200,
    OBJECT_KEY_BYTES = offsetof(struct object, mode) + sizeof(uint32_t) /* without padding */
};

struct linked_object {
    struct object object;
    UT_hash_handle hh;
};

struct object entry_object(const Rrun__Entry *entry)
{
    return (struct object){ digest_from_bytes(entry->digest), entry->size, entry->mtime_ns,
                            entry->mode & 0777 };
}

void layer_unshare(struct layers *layers, struct layer *layer)
{
    if (layer->shared && layers->by_key)
        HASH_DEL(layers->by_key, layer);
    layer->shared = false;
}

static void layer_remove(struct layers *layers, struct layer *layer)
{
    layer_unshare(layers, layer);
    (void)folder_remove(layers->trees_fd, layer->name);
    free(layer);
}

static void drop_idle(struct layers *layers, size_t keep)
{
    for (; layers->idle_count > keep; layers->idle_count--) {
        struct layer *oldest = TAILQ_FIRST(&layers->idle);
        TAILQ_REMOVE(&layers->idle, oldest, in_idle);
        layer_remove(layers, oldest);
    }
}

/* Going well below the limit keeps the whole cache from being listed again for every new file. */
static void tidy(void *context)
{
    struct layers *layers = context;
    if (!store_is_over_limit(layers->store))
        return;
    uint64_t start_ms = clock_ms();
    drop_idle(layers, 0);
    store_trim(layers->store, layers->store->limit_bytes / 10 * 8);
    /* If files in use keep it over the limit, trying again must not take up the agent's time. */
    layers->tidy_pause_ms = store_is_over_limit(layers->store) ? (clock_ms() - start_ms) * 50 : 0;
}

void layers_evict_all_idle(struct layers *layers)
{
    drop_idle(layers, 0);
    store_trim(layers->store, 0);
}

int layers_init(struct layers *layers, struct store *store, int work_fd, struct error *err)
{
    *layers = (struct layers){ .store = store, .trees_fd = folder_open(work_fd, "trees") };
    TAILQ_INIT(&layers->idle);
    watch_init_timer(&layers->tidy, tidy, layers);
    return layers->trees_fd < 0 ? error_set(err, errno, "cannot open the state folder") : 0;
}

void layers_clear(struct layers *layers)
{
    if (!layers->store)
        return;
    drop_idle(layers, 0);
    tidy(layers);
    watch_clear(&layers->tidy);
    fd_close(&layers->trees_fd);
}

struct layer *layer_find(struct layers *layers, const struct digest *key)
{
    struct layer *layer;
    HASH_FIND(hh, layers->by_key, key, sizeof *key, layer);
    if (layer && layer->users++ == 0) {
        TAILQ_REMOVE(&layers->idle, layer, in_idle);
        layers->idle_count--;
    }
    return layer;
}

static int hand_to_tests(const struct layers *layers, int dir_fd, const char *name)
{
    return fchownat(dir_fd, name, layers->store->uid, layers->store->gid, AT_SYMLINK_NOFOLLOW);
}

struct layer *layer_new(struct layers *layers, const struct digest *key, struct error *err)
{
    struct layer *layer = xalloc(sizeof *layer);
    *layer = (struct layer){ .key = *key, .users = 1 };
    snprintf(layer->name, sizeof layer->name, "%" PRIu64, ++layers->last_number);
    if (mkdirat(layers->trees_fd, layer->name, 0755) == 0)
        return layer;
    error_format(err, errno, "cannot write to the runner's cache");
    free(layer);
    return NULL;
}

void layer_share(struct layers *layers, struct layer *layer)
{
    struct layer *same;
    HASH_FIND(hh, layers->by_key, &layer->key, sizeof layer->key, same);
    if (!same) {
        HASH_ADD(hh, layers->by_key, key, sizeof layer->key, layer);
        layer->shared = true;
    }
}

void layer_release(struct layers *layers, struct layer *layer)
{
    if (!layer || --layer->users)
        return;
    sentry_close(&layer->sentry);
    layer->checks = 0;
    if (layer->shared) {
        TAILQ_INSERT_TAIL(&layers->idle, layer, in_idle);
        layers->idle_count++;
        drop_idle(layers, IDLE_LAYERS_MAX);
    } else {
        layer_remove(layers, layer);
    }
    if (!layers->tidy.armed)
        watch_after(&layers->tidy, TIDY_DELAY_MS + layers->tidy_pause_ms);
}

int layer_writer_open(struct layers *layers, const struct layer *layer, struct layer_writer *ret,
                      struct error *err)
{
    *ret = (struct layer_writer){ .layers = layers,
                                  .root_fd = folder_open(layers->trees_fd, layer->name),
                                  .parent_fd = -1 };
    return ret->root_fd < 0 ? error_set(err, errno, "cannot open a tree in the runner's cache") : 0;
}

void layer_writer_close(struct layer_writer *writer)
{
    fd_close(&writer->root_fd);
    fd_close(&writer->parent_fd);
    free(writer->parent);
    writer->parent = NULL;
    HASH_CLEAR(hh, writer->linked);
    arena_clear(&writer->arena);
}

/* Folders that the runner has too are not among a tree's entries, and are made as needed. */
static int open_folder(struct layer_writer *writer, const char *path)
{
    int fd = file_open_beneath(writer->root_fd, path_from_root(path), O_PATH | O_DIRECTORY, 0);
    if (fd >= 0 || errno != ENOENT || !path[1])
        return fd;
    auto_free char *parent = path_parent(path);
    auto_close int parent_fd = open_folder(writer, parent);
    if (parent_fd < 0 || mkdirat(parent_fd, path_name(path), 0755) < 0 ||
        hand_to_tests(writer->layers, parent_fd, path_name(path)) < 0)
        return -1;
    return file_open_beneath(parent_fd, path_name(path), O_PATH | O_DIRECTORY, 0);
}

static int enter_parent(struct layer_writer *writer, const char *path)
{
    char *parent = path_parent(path);
    if (!string_is(parent, writer->parent) || writer->parent_fd < 0) {
        fd_close(&writer->parent_fd);
        writer->parent_fd = open_folder(writer, parent);
    }
    free(writer->parent);
    writer->parent = parent;
    return writer->parent_fd;
}

static void set_mtime(int dir_fd, const char *name, const Rrun__Entry *entry)
{
    struct timespec mtime = file_time_from_ns(entry->mtime_ns);
    if (entry->mtime_ns)
        (void)utimensat(dir_fd, name, (struct timespec[]){ mtime, mtime }, AT_SYMLINK_NOFOLLOW);
}

/* With no `source_fd`, the file is one hole. */
static int make_own_file(const struct layer_writer *writer, int dir_fd, const Rrun__Entry *entry,
                         int source_fd, struct error *err)
{
    const char *path = text_of(entry->path), *name = path_name(path);
    struct timespec mtime = file_time_from_ns(entry->mtime_ns);
    auto_close int fd = file_open_beneath(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (fd < 0 ||
        (source_fd < 0 ? ftruncate(fd, (off_t)entry->size) : fd_copy(source_fd, fd)) < 0 ||
        hand_to_tests(writer->layers, dir_fd, name) < 0 ||
        fchmod(fd, (entry->mode & 0777) | 0400) < 0 ||
        futimens(fd, (struct timespec[]){ mtime, mtime }) < 0)
        return error_set(err, errno, "cannot make %s on the runner", path);
    return 0;
}

/* Two of the caller's files must not become one inode: cp would refuse them, and the loader would
 * load only the first. So an object's second use in a layer is a copy. */
static int add_file(struct layer_writer *writer, int dir_fd, const Rrun__Entry *entry,
                    struct error *err)
{
    const char *name = path_name(text_of(entry->path));
    if (!entry->digest.len)
        return make_own_file(writer, dir_fd, entry, -1, err);
    struct linked_object *linked, *wanted = arena_new(&writer->arena, struct linked_object, 1);
    wanted->object = entry_object(entry);
    int result = store_link(writer->layers->store, &wanted->object, dir_fd, name, err);
    if (result != 0)
        return result;
    HASH_FIND(hh, writer->linked, &wanted->object, OBJECT_KEY_BYTES, linked);
    if (!linked) {
        HASH_ADD(hh, writer->linked, object, OBJECT_KEY_BYTES, wanted);
        return 0;
    }
    auto_close int source_fd = file_open_beneath(dir_fd, name, O_RDONLY, 0);
    if (source_fd < 0 || unlinkat(dir_fd, name, 0) < 0)
        return error_set(err, errno, "cannot read %s from the runner's cache",
                         text_of(entry->path));
    return make_own_file(writer, dir_fd, entry, source_fd, err);
}

int layer_add(struct layer_writer *writer, const Rrun__Entry *entry, struct error *err)
{
    const char *path = text_of(entry->path), *name = path_name(path);
    int dir_fd = enter_parent(writer, path);
    if (dir_fd >= 0 && entry->kind == RRUN__ENTRY__KIND__FILE)
        return add_file(writer, dir_fd, entry, err);
    bool is_link = entry->kind == RRUN__ENTRY__KIND__LINK;
    if (dir_fd < 0 ||
        (is_link ? symlinkat(text_of(entry->target), dir_fd, name) : mkdirat(dir_fd, name, 0755)) <
            0 ||
        hand_to_tests(writer->layers, dir_fd, name) < 0)
        return error_set(err, errno, "cannot make %s on the runner", path);
    if (is_link)
        set_mtime(dir_fd, name, entry);
    return 0;
}

void layer_seal_folder(struct layer_writer *writer, const Rrun__Entry *entry)
{
    const char *path = text_of(entry->path);
    int dir_fd = enter_parent(writer, path);
    mode_t mode = (entry->mode & 01777) | 0500;
    if (mode == 0755 || fchmodat(dir_fd, path_name(path), mode, 0) == 0)
        set_mtime(dir_fd, path_name(path), entry);
}
