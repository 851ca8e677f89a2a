#include "controller/files/return/staging.h"

#include "base/fd.h"
#include "base/files.h"
#include "controller/files/return/cursor.h"
#include "controller/files/return/leftovers.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

enum {
    /* So many files stay open until they are sealed. They need no name until then, so a killed call
     * leaves nothing of them, and each is synced alone. For more, the file system is synced. */
    HELD_MAX = 64
};

struct staged {
    struct staging *staging;
    const char *folder, *target;
    const char *name; /* NULL while it has none, and once it is moved */
    int fd;
    bool is_held, is_ended, is_in_place;
};

struct unsynced_disk {
    dev_t device;
    int fd;
};

struct staging {
    struct cursor cursor;
    struct leftovers leftovers;
    ARRAY(struct staged *) all, held;
    ARRAY(struct unsynced_disk) disks; /* with files that were closed before they were synced */
    size_t name_count;
    bool is_list_synced;
    struct arena arena;
};

struct staging *staging_new(const char *top, const char *cache_dir)
{
    struct staging *staging = xalloc(sizeof *staging);
    staging->cursor = cursor_below(top);
    leftovers_init(&staging->leftovers, cache_dir);
    return staging;
}

static struct staged *add(struct staging *staging, const char *folder)
{
    struct staged *staged = arena_new(&staging->arena, struct staged, 1);
    *staged = (struct staged){ staging, arena_strdup(&staging->arena, folder), .fd = -1 };
    array_push(&staging->all, staged);
    return staged;
}

/* Gives the folder in which the caller is to make `staged->name`. */
static int choose_name(struct staged *staged)
{
    struct staging *staging = staged->staging;
    int dir_fd = cursor_enter_nearest(&staging->cursor, staged->folder);
    if (dir_fd < 0)
        return -1;
    staged->folder = arena_strdup(&staging->arena, staging->cursor.path);
    staged->name =
        arena_format(&staging->arena, "%s-%zu", staging->leftovers.prefix, staging->name_count++);
    leftovers_add_folder(&staging->leftovers, staged->folder);
    return dir_fd;
}

struct staged *staging_add_link(struct staging *staging, const char *folder, const char *target,
                                int64_t mtime_ns)
{
    struct staged *staged = add(staging, folder);
    staged->target = arena_strdup(&staging->arena, target);
    int dir_fd = choose_name(staged);
    if (dir_fd < 0 || symlinkat(target, dir_fd, staged->name) < 0)
        return NULL;
    struct timespec times[] = { { .tv_nsec = UTIME_NOW }, file_time_from_ns(mtime_ns) };
    (void)utimensat(dir_fd, staged->name, times, AT_SYMLINK_NOFOLLOW);
    return staged;
}

/* Not every file system has such files, and only /proc can give them a name. */
static int open_nameless(const struct staged *staged)
{
    int dir_fd = cursor_enter_nearest(&staged->staging->cursor, staged->folder);
    return dir_fd < 0 || access("/proc/self/fd", X_OK) < 0
               ? -1
               : openat(dir_fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
}

struct staged *staging_begin_file(struct staging *staging, const char *folder, int *ret_fd)
{
    struct staged *staged = add(staging, folder);
    staged->is_held = staging->held.count < HELD_MAX;
    if (staged->is_held)
        staged->fd = open_nameless(staged);
    if (staged->fd < 0) {
        int dir_fd = choose_name(staged);
        if (dir_fd < 0 || (staged->fd = openat(dir_fd, staged->name,
                                               O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
            return NULL;
    }
    if (staged->is_held)
        array_push(&staging->held, staged);
    *ret_fd = staged->fd;
    return staged;
}

static int close_unsynced(struct staged *staged)
{
    struct staging *staging = staged->staging;
    struct stat info;
    if (fstat(staged->fd, &info) < 0)
        return -1;
    bool is_known = false;
    array_each(disk, &staging->disks)
        is_known |= disk->device == info.st_dev;
    /* Not the file's own descriptor: a program that is open for writing cannot be run. */
    if (!is_known)
        array_push(&staging->disks,
                   (struct unsynced_disk){ info.st_dev, folder_open(staging->cursor.fd, ".") });
    return close(fd_take(&staged->fd));
}

int staging_end_file(struct staged *staged, mode_t mode, struct timespec mtime,
                     const struct stat *replaced)
{
    (void)futimens(staged->fd, (struct timespec[]){ { .tv_nsec = UTIME_NOW }, mtime });
    if (replaced && fchown(staged->fd, replaced->st_uid, replaced->st_gid) < 0)
        errno = 0; /* only root can keep another's ownership */
    staged->is_ended = true;
    return fchmod(staged->fd, mode) < 0 ? -1 : staged->is_held ? 0 : close_unsynced(staged);
}

int staging_add_changed(struct staging *staging, const char *folder, int fd)
{
    struct staged *staged = add(staging, folder);
    staged->fd = fd;
    staged->is_ended = staged->is_in_place = true;
    if (staging->held.count >= HELD_MAX)
        return cursor_enter(&staging->cursor, folder) < 0 ? -1 : close_unsynced(staged);
    array_push(&staging->held, staged);
    return 0;
}

static int give_name(struct staged *staged)
{
    auto_free char *source = xformat("/proc/self/fd/%d", staged->fd);
    int dir_fd = choose_name(staged);
    return dir_fd < 0 ? -1 : linkat(AT_FDCWD, source, dir_fd, staged->name, AT_SYMLINK_FOLLOW);
}

static int seal_file(struct staged *staged, bool is_durable)
{
    if (!staged->name && !staged->is_in_place && give_name(staged) < 0)
        return -1;
    if (!is_durable)
        return cursor_enter(&staged->staging->cursor, staged->folder) < 0 ? -1
                                                                          : close_unsynced(staged);
    return file_sync_fd(staged->fd) < 0 ? -1 : close(fd_take(&staged->fd));
}

int staging_seal(struct staging *staging, bool is_durable)
{
    /* Folders may have come and gone while the files arrived. */
    cursor_leave(&staging->cursor);
    /* With all writes under way at once, the syncs below share their waiting. */
    for (size_t i = 0; is_durable && i < staging->held.count; i++)
        (void)sync_file_range(staging->held.items[i]->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    array_each(staged, &staging->held)
        if ((*staged)->is_ended && (*staged)->fd >= 0 && seal_file(*staged, is_durable) < 0)
            return -1;
    staging->held.count = 0;
    if (!is_durable)
        return 0;
    if (!staging->is_list_synced)
        leftovers_sync(&staging->leftovers);
    staging->is_list_synced = true;
    for (; staging->disks.count; staging->disks.count--) {
        int *fd = &staging->disks.items[staging->disks.count - 1].fd;
        if (*fd < 0)
            sync();
        else if (syncfs(*fd) < 0)
            return -1;
        fd_close(fd);
    }
    return 0;
}

int staging_open(struct staged *staged)
{
    int dir_fd = cursor_enter(&staged->staging->cursor, staged->folder);
    return dir_fd < 0 ? -1 : file_open_beneath(dir_fd, staged->name, O_RDONLY, 0);
}

const char *staging_link_target(const struct staged *staged)
{
    return staged->target;
}

int staging_move(struct staged *staged, int dir_fd, const char *name)
{
    int from_fd = cursor_enter(&staged->staging->cursor, staged->folder);
    if (from_fd < 0 || renameat(from_fd, staged->name, dir_fd, name) < 0)
        return -1;
    staged->name = NULL;
    return 0;
}

void staging_drop_rest(struct staging *staging)
{
    array_each(each, &staging->all) {
        struct staged *staged = *each;
        fd_close(&staged->fd);
        if (staged->name && cursor_enter(&staging->cursor, staged->folder) >= 0)
            unlinkat(staging->cursor.fd, staged->name, 0);
    }
    staging->all.count = staging->held.count = 0;
}

void staging_free(struct staging *staging)
{
    if (!staging)
        return;
    staging_drop_rest(staging);
    array_each(disk, &staging->disks)
        fd_close(&disk->fd);
    leftovers_clear(&staging->leftovers);
    cursor_leave(&staging->cursor);
    free(staging->all.items);
    free(staging->held.items);
    free(staging->disks.items);
    arena_clear(&staging->arena);
    free(staging);
}
