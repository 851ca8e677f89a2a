#include "agent/cache/change_watch.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/vfs.h>
#include <unistd.h>

enum {
    INSTANCES_MAX = 16,
    /* Not IN_ATTRIB, which every new hard link would raise. */
    EVENTS = IN_MODIFY | IN_CLOSE_WRITE | IN_DELETE | IN_MOVE | IN_MOVE_SELF | IN_DELETE_SELF
};

struct change_watch {
    int fd;
    size_t inode_count;
};

/* The kernel's limits are for each user, whose other programs must keep their share. */
static _Atomic size_t instance_total, inode_total;

static bool are_totals_within_limits(void)
{
    auto_free char *limit = file_read_line(AT_FDCWD, "/proc/sys/fs/inotify/max_user_watches");
    return instance_total <= INSTANCES_MAX && limit &&
           inode_total <= strtoull(limit, NULL, 10) / 4 * 3;
}

/* On a network file system, other machines write unseen. */
static bool is_local(int fd)
{
    static const uint32_t kinds[] = { EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                      F2FS_SUPER_MAGIC, TMPFS_MAGIC,     OVERLAYFS_SUPER_MAGIC };
    struct statfs info;
    if (fstatfs(fd, &info) < 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if ((uint32_t)info.f_type == kinds[i])
            return true;
    return false;
}

static bool add(struct change_watch *watch, int root_fd, const char *path)
{
    auto_free char *whole = xformat("/proc/self/fd/%d%s", root_fd, path);
    return inotify_add_watch(watch->fd, whole, EVENTS | IN_DONT_FOLLOW) >= 0;
}

struct change_watch *change_watch_new(int root_fd, const Rrun__Entry *const *entries, size_t count)
{
    struct change_watch *watch = xalloc(sizeof *watch);
    *watch = (struct change_watch){ .fd = -1, .inode_count = count + 1 };
    instance_total++;
    inode_total += watch->inode_count;
    bool is_whole = is_local(root_fd) && are_totals_within_limits() &&
                    (watch->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) >= 0 &&
                    add(watch, root_fd, "/.");
    for (size_t i = 0; is_whole && i < count; i++)
        is_whole = add(watch, root_fd, text_of(entries[i]->path));
    if (is_whole)
        return watch;
    change_watch_free(watch);
    return NULL;
}

bool change_watch_saw_nothing(struct change_watch *watch)
{
    char events[4096];
    bool is_quiet = watch;
    while (watch && read(watch->fd, events, sizeof events) > 0)
        is_quiet = false;
    return is_quiet && errno == EAGAIN;
}

void change_watch_free(struct change_watch *watch)
{
    if (!watch)
        return;
    loop_expect_off("ending the watch on a layer");
    fd_close(&watch->fd);
    instance_total--;
    inode_total -= watch->inode_count;
    free(watch);
}
