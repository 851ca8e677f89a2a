#include "agent/cache/layer_writer.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <unistd.h>
#include <uthash.h>

struct linked_object {
    struct object object;
    UT_hash_handle hh;
};

struct layer_writer {
    struct store *store;
    int root_fd, parent_fd;
    char *parent; /* the path of parent_fd */
    struct linked_object *linked;
    struct arena arena;
};

struct layer_writer *layer_writer_new(struct store *store, int root_fd)
{
    struct layer_writer *writer = xalloc(sizeof *writer);
    *writer = (struct layer_writer){ .store = store, .root_fd = root_fd, .parent_fd = -1 };
    return writer;
}

void layer_writer_free(struct layer_writer *writer)
{
    if (!writer)
        return;
    fd_close(&writer->root_fd);
    fd_close(&writer->parent_fd);
    free(writer->parent);
    HASH_CLEAR(hh, writer->linked);
    arena_clear(&writer->arena);
    free(writer);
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
        store_hand_to_tests(writer->store, parent_fd, path_name(path)) < 0)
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
        store_hand_to_tests(writer->store, dir_fd, name) < 0 ||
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
    int result = store_link(writer->store, &wanted->object, dir_fd, name, err);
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

int layer_writer_add(struct layer_writer *writer, const Rrun__Entry *entry, struct error *err)
{
    const char *path = text_of(entry->path), *name = path_name(path);
    int dir_fd = enter_parent(writer, path);
    if (dir_fd >= 0 && entry->kind == RRUN__ENTRY__KIND__FILE)
        return add_file(writer, dir_fd, entry, err);
    bool is_link = entry->kind == RRUN__ENTRY__KIND__LINK;
    if (dir_fd < 0 ||
        (is_link ? symlinkat(text_of(entry->target), dir_fd, name) : mkdirat(dir_fd, name, 0755)) <
            0 ||
        store_hand_to_tests(writer->store, dir_fd, name) < 0)
        return error_set(err, errno, "cannot make %s on the runner", path);
    if (is_link)
        set_mtime(dir_fd, name, entry);
    return 0;
}

void layer_writer_seal(struct layer_writer *writer, const Rrun__Entry *entry)
{
    const char *path = text_of(entry->path);
    int dir_fd = enter_parent(writer, path);
    mode_t mode = (entry->mode & 01777) | 0500;
    if (mode == 0755 || fchmodat(dir_fd, path_name(path), mode, 0) == 0)
        set_mtime(dir_fd, path_name(path), entry);
}
