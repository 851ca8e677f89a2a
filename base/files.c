#include "base/files.h"

#include "base/fd.h"
#include "base/loop_guard.h"
#include "base/path.h"
#include "base/units.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    LINE_MAX_BYTES = 1024 * 1024,
    REMOVE_DEPTH_MAX = 64,
    NS_PER_S = 1000000000
};

int file_read(int dir_fd, const char *path, size_t max_bytes, struct buffer *out)
{
    auto_close int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    return fd < 0 ? -1 : fd_read_all(fd, max_bytes, out);
}

int file_load(const char *path, size_t max_bytes, struct buffer *out, struct error *err)
{
    if (file_read(AT_FDCWD, path, max_bytes, out) == 0)
        return 0;
    if (errno != EFBIG)
        return error_set(err, errno, "cannot read %s", path);
    error_format(err, 0, "cannot read %s: it is larger than %s\ncheck that it is the right file",
                 path, units_show_size(max_bytes).text);
    err->code = EFBIG;
    return -1;
}

char *file_read_line(int dir_fd, const char *path)
{
    auto_buffer struct buffer content = { 0 };
    if (file_read(dir_fd, path, LINE_MAX_BYTES, &content) < 0)
        return NULL;
    return xstrdup(string_trim(content.data));
}

int file_write_setting(int dir_fd, const char *path, const char *text)
{
    auto_close int fd = openat(dir_fd, path, O_WRONLY | O_CLOEXEC);
    return fd < 0 ? -1 : fd_write_all(fd, text, strlen(text));
}

int file_sync_fd(int fd)
{
    loop_expect_off("syncing a file");
    /* Some file systems, such as shared folders of virtual machines, cannot sync a folder. */
    return fsync(fd) == 0 || errno == EINVAL || errno == ENOTSUP ? 0 : -1;
}

int file_sync_name(const char *path)
{
    auto_free char *parent = path_parent(path);
    auto_close int fd = folder_open(AT_FDCWD, parent);
    /* A folder that may be written but not read cannot be opened for a sync. */
    return fd >= 0 ? file_sync_fd(fd) : errno == EACCES ? 0 : -1;
}

static int replace(const char *path, const void *data, size_t size, mode_t mode, bool is_durable)
{
    auto_free char *temporary = xformat("%s.XXXXXX", path);
    auto_close int fd = mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        return -1;
    if (fd_write_all(fd, data, size) == 0 && fchmod(fd, mode) == 0 &&
        (!is_durable || file_sync_fd(fd) == 0) && rename(temporary, path) == 0)
        return is_durable ? file_sync_name(path) : 0;
    int cause = errno;
    unlink(temporary);
    errno = cause;
    return -1;
}

int file_replace(const char *path, const void *data, size_t size, mode_t mode)
{
    return replace(path, data, size, mode, false);
}

int file_replace_durably(const char *path, const void *data, size_t size, mode_t mode)
{
    return replace(path, data, size, mode, true);
}

bool file_is_program(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode) && access(path, X_OK) == 0;
}

char *file_read_link(int dir_fd, const char *path)
{
    char target[PATH_MAX];
    ssize_t size = readlinkat(dir_fd, path, target, sizeof target);
    return size < 0 ? NULL : xstrndup(target, (size_t)size);
}

static int open_by_components(int dir_fd, const char *path, bool is_absolute, int flags,
                              mode_t mode)
{
    auto_close int parent_fd = -1;
    for (const char *slash; (slash = strchr(path, '/')); path = slash + 1) {
        auto_free char *name = xstrndup(path, LARGER((size_t)(slash - path), is_absolute));
        is_absolute = false;
        dir_fd = openat(dir_fd, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        fd_close(&parent_fd);
        if (dir_fd < 0)
            return -1;
        parent_fd = dir_fd;
    }
    return openat(dir_fd, *path ? path : ".", flags | O_NOFOLLOW | O_CLOEXEC, mode);
}

static int open_strictly(int dir_fd, const char *path, bool is_absolute, int flags, mode_t mode)
{
    struct open_how how = { .flags = (unsigned)flags | O_NOFOLLOW | O_CLOEXEC,
                            .mode = flags & O_CREAT ? mode & 07777 : 0,
                            .resolve = (is_absolute ? 0 : RESOLVE_BENEATH) | RESOLVE_NO_SYMLINKS };
    int fd = (int)syscall(SYS_openat2, dir_fd, *path ? path : ".", &how, sizeof how);
    /* Older kernels and some containers' filters lack openat2(), and it refuses flags that openat()
     * ignores. */
    bool declined = fd < 0 && (errno == ENOSYS || errno == EPERM || errno == EAGAIN ||
                               errno == EINVAL || errno == ENAMETOOLONG);
    return declined ? open_by_components(dir_fd, path, is_absolute, flags, mode) : fd;
}

int file_open_beneath(int dir_fd, const char *path, int flags, mode_t mode)
{
    return open_strictly(dir_fd, path, false, flags, mode);
}

int file_open_without_links(const char *path, int flags)
{
    errno = ENOENT;
    return path[0] == '/' ? open_strictly(AT_FDCWD, path, true, flags, 0) : -1;
}

int64_t file_time_ns(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec);
}

struct timespec file_time_from_ns(int64_t ns)
{
    int64_t rest = ns % NS_PER_S;
    return (struct timespec){ ns / NS_PER_S - (rest < 0), rest < 0 ? rest + NS_PER_S : rest };
}

int folder_make(int dir_fd, const char *path, mode_t mode)
{
    if (mkdirat(dir_fd, path, mode) == 0 || errno == EEXIST)
        return 0;
    auto_free char *parent = path_parent(path);
    if (errno != ENOENT || strlen(parent) >= strlen(path) || folder_make(dir_fd, parent, mode) < 0)
        return -1;
    return mkdirat(dir_fd, path, mode) == 0 || errno == EEXIST ? 0 : -1;
}

int folder_make_durably(const char *path, mode_t mode)
{
    if (access(path, F_OK) == 0)
        return 0;
    auto_free char *parent = path_parent(path);
    if (strlen(parent) < strlen(path) && folder_make_durably(parent, mode) < 0)
        return -1;
    return mkdir(path, mode) == 0 || errno == EEXIST ? file_sync_name(path) : -1;
}

int folder_open(int dir_fd, const char *path)
{
    return openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

int folder_list(int dir_fd, const char *path, struct strings *names)
{
    auto_free struct dirent **entries = NULL;
    int count = scandirat(dir_fd, path, &entries, NULL, NULL);
    if (count < 0)
        return -1;
    for (int i = 0; i < count; free(entries[i++]))
        if (path_is_name(entries[i]->d_name))
            strings_add(names, entries[i]->d_name);
    strings_sort(names);
    return 0;
}

/* Folders below this depth are moved to the top and removed from there, so that no tree is too deep
 * for the stack or for the limit on descriptors. */
struct removal {
    int top_fd;
    unsigned long moved;
};

static int remove_entry(struct removal *removal, int dir_fd, const char *path, unsigned depth);

static int empty_folder(struct removal *removal, int fd, unsigned depth)
{
    auto_strings struct strings names = { 0 };
    if (folder_list(fd, ".", &names) < 0)
        return -1;
    array_each(name, &names)
        if (remove_entry(removal, fd, *name, depth + 1) < 0)
            return -1;
    return 0;
}

static int move_to_top(struct removal *removal, int dir_fd, const char *path)
{
    for (;;) {
        auto_free char *name = xformat("deep-%lu", removal->moved++);
        if (renameat(dir_fd, path, removal->top_fd, name) == 0)
            return 0;
        if (errno != ENOTEMPTY && errno != EEXIST && errno != ENOTDIR)
            return -1;
    }
}

static int remove_entry(struct removal *removal, int dir_fd, const char *path, unsigned depth)
{
    if (unlinkat(dir_fd, path, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno != EISDIR)
        return -1;
    auto_close int fd = openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && errno == EACCES && fchmodat(dir_fd, path, 0700, 0) == 0)
        fd = openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return -1;
    (void)fchmod(fd, 0700);
    if (depth == REMOVE_DEPTH_MAX)
        return move_to_top(removal, dir_fd, path);
    if (depth == 0)
        removal->top_fd = fd;
    unsigned long moved;
    do {
        moved = removal->moved;
        if (empty_folder(removal, fd, depth) < 0)
            return -1;
    } while (depth == 0 && moved != removal->moved);
    return unlinkat(dir_fd, path, AT_REMOVEDIR);
}

int folder_remove(int dir_fd, const char *path)
{
    loop_expect_off("removing a tree");
    return remove_entry(&(struct removal){ -1, 0 }, dir_fd, path, 0);
}

int folder_make_locked(const char *parent, const char *name, mode_t mode)
{
    auto_close int parent_fd =
        folder_make(AT_FDCWD, parent, 0700) < 0 ? -1 : folder_open(AT_FDCWD, parent);
    auto_strings struct strings names = { 0 };
    /* The parent's lock keeps a new folder from looking dead before it is locked itself. */
    if (parent_fd < 0 || flock(parent_fd, LOCK_EX) < 0 || folder_list(parent_fd, ".", &names) < 0)
        return -1;
    array_each(other, &names) {
        auto_close int fd = folder_open(parent_fd, *other);
        if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
            (void)folder_remove(parent_fd, *other);
    }
    auto_close int fd = mkdirat(parent_fd, name, mode) < 0 ? -1 : folder_open(parent_fd, name);
    return fd < 0 || flock(fd, LOCK_EX) < 0 ? -1 : fd_take(&fd);
}

int folder_walk(int dir_fd, const char *path, folder_visitor *visit, void *context)
{
    loop_expect_off("walking a tree");
    auto_strings struct strings names = { 0 };
    if (folder_list(dir_fd, path, &names) < 0)
        return -1;
    array_each(name, &names) {
        auto_free char *child = path_join(string_is(path, ".") ? "" : path, *name);
        struct stat info;
        if (fstatat(dir_fd, child, &info, AT_SYMLINK_NOFOLLOW) < 0) {
            if (errno == ENOENT)
                continue;
            return -1;
        }
        int next = visit(context, child, &info);
        if (next < 0)
            return -1;
        if (next == FOLDER_ENTER && S_ISDIR(info.st_mode) &&
            folder_walk(dir_fd, child, visit, context) < 0)
            return -1;
    }
    return 0;
}

char *folder_xdg(const char *variable, const char *fallback, const char *name)
{
    const char *base = getenv(variable), *home = getenv("HOME");
    if (base && base[0] == '/')
        return path_join(base, name);
    return home && home[0] == '/' ? xformat("%s/%s/%s", home, fallback, name) : NULL;
}

char *folder_private(const char *parent, const char *prefix)
{
    auto_free char *path = xformat("%s/%s-%u", parent, prefix, (unsigned)geteuid());
    struct stat info;
    if ((mkdir(path, 0700) < 0 && errno != EEXIST) || lstat(path, &info) < 0)
        return NULL;
    if (!S_ISDIR(info.st_mode) || info.st_uid != geteuid() || (info.st_mode & 077)) {
        errno = EPERM;
        return NULL;
    }
    return xstrdup(path);
}
