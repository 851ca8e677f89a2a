#include "agent/demand/placing.h"

#include "agent/cache/layer_writer.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <unistd.h>

struct placement {
    Rrun__Entry entry; /* with a digest only if its content is wanted */
    uint32_t number;
    bool is_there; /* as a hole */
};

struct view_folder {
    struct store *store;
    struct layer *layer;
    int fd;
    ARRAY(unsigned char) placed; /* an enum placed for each node, by its number */
    bool is_busy, is_spoilt;
    void (*done)(void *context, const struct error *err); /* NULL once it is closed */
    void *context;

    /* The worker's while it is busy. They are copies, since the mirror may go first. */
    struct layer_writer *writer;
    Rrun__Entry parent;
    ARRAY(struct placement) placements;
    struct arena arena;
    bool has_failed;
    struct error err;
};

struct view_folder *placing_open(struct cache *cache, struct error *err)
{
    struct view_folder *folder = xalloc(sizeof *folder);
    *folder = (struct view_folder){ cache->store, layer_new(cache->layers) };
    if ((folder->fd = layer_open(folder->layer, err)) < 0) {
        placing_close(folder);
        return NULL;
    }
    folder->writer = layer_writer_new(cache->store, fcntl(folder->fd, F_DUPFD_CLOEXEC, 0));
    array_push(&folder->placed, PLACED_NAME);
    return folder;
}

void placing_close(struct view_folder *folder)
{
    if (!folder)
        return;
    folder->done = NULL;
    if (folder->is_busy)
        return;
    layer_writer_free(folder->writer);
    fd_close(&folder->fd);
    layer_release(folder->layer);
    free(folder->placed.items);
    free(folder->placements.items);
    free(folder);
}

const char *placing_name(const struct view_folder *folder)
{
    return layer_name(folder->layer);
}

bool placing_has(const struct view_folder *folder, const struct node *node, enum placed wanted)
{
    return node->entry.kind == RRUN__ENTRY__KIND__GONE ||
           (node->number < folder->placed.count && folder->placed.items[node->number] >= wanted);
}

bool placing_is_busy(const struct view_folder *folder)
{
    return folder->is_busy;
}

/* An overlay holds on to the inode that it has found, and so does a test that compares a stat()
 * with an fstat(). So a hole is filled, and not replaced by a link to the object. */
static int fill(const struct view_folder *folder, const Rrun__Entry *entry, struct error *err)
{
    const char *path = path_from_root(text_of(entry->path));
    struct object object = entry_object(entry);
    struct timespec mtime = file_time_from_ns(entry->mtime_ns);
    auto_close int source_fd = store_open_object(folder->store, &object);
    auto_close int fd = source_fd < 0 || fchmodat(folder->fd, path, 0600, 0) < 0
                            ? -1
                            : file_open_beneath(folder->fd, path, O_WRONLY, 0);
    if (fd < 0 || fd_copy(source_fd, fd) < 0 || ftruncate(fd, (off_t)entry->size) < 0 ||
        fchmod(fd, (entry->mode & 0777) | 0400) < 0 ||
        futimens(fd, (struct timespec[]){ mtime, mtime }) < 0)
        return error_set(err, errno, "cannot make /%s on the runner", path);
    return object_is_intact(&object, source_fd, "")
               ? 0
               : error_set(err, 0, "/%s was damaged in the runner's cache", path);
}

static int place(struct view_folder *folder, const struct placement *placement, struct error *err)
{
    const Rrun__Entry *entry = &placement->entry;
    int result = placement->is_there ? fill(folder, entry, err)
                                     : layer_writer_add(folder->writer, entry, err);
    if (result > 0)
        return error_set(err, 0, "%s is gone from the runner's cache", text_of(entry->path));
    if (result == 0 && entry->kind == RRUN__ENTRY__KIND__FOLDER)
        layer_writer_seal(folder->writer, entry);
    return result;
}

static void place_all(void *context)
{
    struct view_folder *folder = context;
    const char *parent = text_of(folder->parent.path);
    if (!(folder->parent.mode & S_IWUSR))
        (void)!fchmodat(folder->fd, path_from_root(parent), 0700, 0);
    for (size_t i = 0; i < folder->placements.count && !folder->has_failed; i++)
        folder->has_failed = place(folder, &folder->placements.items[i], &folder->err) < 0;
    if (parent[1])
        layer_writer_seal(folder->writer, &folder->parent);
}

static void on_placed(void *context)
{
    struct view_folder *folder = context;
    array_each(placement, &folder->placements) {
        while (folder->placed.count <= placement->number)
            array_push(&folder->placed, PLACED_NOT);
        if (!folder->has_failed)
            folder->placed.items[placement->number] =
                placement->entry.digest.len ? PLACED_CONTENT : PLACED_NAME;
    }
    folder->placements.count = 0;
    arena_clear(&folder->arena);
    folder->is_busy = false;
    if (folder->done)
        folder->done(folder->context, folder->has_failed ? &folder->err : NULL);
    else
        placing_close(folder);
}

static Rrun__Entry copy_entry(const struct node *node, bool has_content, struct arena *arena)
{
    Rrun__Entry entry = node->entry;
    entry.path = bytes_copy(arena, text_of(entry.path));
    entry.target = bytes_copy(arena, text_of(entry.target));
    entry.digest.len = has_content ? entry.digest.len : 0;
    entry.digest.data = arena_copy(arena, &node->digest, sizeof node->digest);
    return entry;
}

void placing_begin(struct view_folder *folder, struct node *const *nodes, size_t count,
                   enum placed wanted, struct workers *workers,
                   void (*done)(void *context, const struct error *err), void *context)
{
    folder->parent = copy_entry(nodes[0]->parent, false, &folder->arena);
    for (size_t i = 0; i < count; i++)
        if (!placing_has(folder, nodes[i], wanted))
            array_push(
                &folder->placements,
                (struct placement){ copy_entry(nodes[i], wanted == PLACED_CONTENT, &folder->arena),
                                    nodes[i]->number, placing_has(folder, nodes[i], PLACED_NAME) });
    folder->is_busy = true;
    folder->done = done;
    folder->context = context;
    work_submit(workers, place_all, on_placed, folder);
}

bool placing_is_intact(struct view_folder *folder, const Rrun__Entry *entry)
{
    struct object object = entry_object(entry);
    folder->is_spoilt |=
        !object_is_intact(&object, folder->fd, path_from_root(text_of(entry->path)));
    return !folder->is_spoilt;
}

bool placing_is_spoilt(const struct view_folder *folder)
{
    return folder->is_spoilt;
}
