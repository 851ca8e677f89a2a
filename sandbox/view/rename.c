#include "sandbox/view/rename.h"

#include "base/digest.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "sandbox/crash/maps.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    /* folder_remove() renames deeper folders, and the init cannot answer its own held call. */
    DEPTH_MAX = 63,
    MOVE_ROUNDS_MAX = 16
};

static int copy_folder(int from_parent_fd, const char *from, int to_parent_fd, const char *to,
                       unsigned depth);

/* Linking a file makes the overlay copy it up, with all that it has. */
static int copy_entries(int from_fd, int to_fd, dev_t device, unsigned depth)
{
    auto_strings struct strings names = { 0 };
    if (folder_list(from_fd, ".", &names) < 0)
        return -1;
    array_each(name, &names) {
        struct stat info;
        if (fstatat(from_fd, *name, &info, AT_SYMLINK_NOFOLLOW) < 0)
            return -1;
        if (S_ISDIR(info.st_mode) ? info.st_dev != device || depth == DEPTH_MAX ||
                                        copy_folder(from_fd, *name, to_fd, *name, depth + 1) < 0
                                  : linkat(from_fd, *name, to_fd, *name, 0) < 0)
            return -1;
    }
    return 0;
}

static int copy_folder(int from_parent_fd, const char *from, int to_parent_fd, const char *to,
                       unsigned depth)
{
    struct stat info;
    auto_close int from_fd = folder_open(from_parent_fd, from);
    auto_close int to_fd = mkdirat(to_parent_fd, to, 0700) < 0 ? -1 : folder_open(to_parent_fd, to);
    if (from_fd < 0 || to_fd < 0 || fstat(from_fd, &info) < 0)
        return -1;
    return copy_entries(from_fd, to_fd, info.st_dev, depth);
}

static int move_entry(int from_fd, const char *from, int to_fd, const char *to)
{
    return (int)syscall(SYS_renameat2, from_fd, from, to_fd, to, (long)RENAME_NOREPLACE,
                        (long)FILTER_OWN_CALL);
}

static int move_entries(int from_fd, int to_fd)
{
    auto_strings struct strings names = { 0 };
    if (folder_list(from_fd, ".", &names) < 0)
        return -1;
    array_each(name, &names)
        if (move_entry(from_fd, *name, to_fd, *name) < 0 && errno != ENOENT)
            return -1;
    return 0;
}

static bool is_folder(int dir_fd, const char *name)
{
    struct stat info;
    return fstatat(dir_fd, name, &info, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(info.st_mode);
}

/* Removes a folder that has been copied. The test's other threads may have changed it since, so its
 * files take the place of their links in the copy, and none is deleted. */
static int merge_into_copy(int from_parent_fd, const char *from, int to_parent_fd, const char *to)
{
    struct stat info;
    auto_strings struct strings copied = { 0 };
    auto_close int from_fd = folder_open(from_parent_fd, from),
                   to_fd = folder_open(to_parent_fd, to);
    if (from_fd < 0 || fstat(from_fd, &info) < 0 || fchmod(from_fd, 0700) < 0 ||
        folder_list(to_fd, ".", &copied) < 0)
        return -1;
    array_each(name, &copied)
        if ((is_folder(from_fd, *name) && is_folder(to_fd, *name)
                 ? merge_into_copy(from_fd, *name, to_fd, *name)
                 : folder_remove(to_fd, *name)) < 0)
            return -1;
    for (int round = 0; unlinkat(from_parent_fd, from, AT_REMOVEDIR) < 0; round++)
        if (errno != ENOTEMPTY || round == MOVE_ROUNDS_MAX || move_entries(from_fd, to_fd) < 0)
            return -1;
    return fchmod(to_fd, info.st_mode & 07777) < 0
               ? -1
               : futimens(to_fd, (struct timespec[]){ info.st_atim, info.st_mtim });
}

static int copy_up(const char *path, struct error *err)
{
    auto_free char *parent = path_parent(path),
                   *copy = xformat(RENAME_COPY_PREFIX "%s", random_hex(16).text);
    auto_close int parent_fd = folder_open(AT_FDCWD, parent);
    const char *name = path_name(path);
    if (copy_folder(parent_fd, name, parent_fd, copy, 0) < 0) {
        if (faccessat(parent_fd, copy, F_OK, 0) < 0 || folder_remove(parent_fd, copy) == 0)
            return 0;
    } else if (merge_into_copy(parent_fd, name, parent_fd, copy) == 0 &&
               move_entry(parent_fd, copy, parent_fd, name) == 0) {
        return 0;
    }
    return error_set(err, errno, "cannot copy %s, which the test renames", path);
}

/* One of the call's two paths, as this process can reach it. */
static char *read_path(const struct held_call *call, size_t which)
{
    bool has_folders = true;
#ifdef SYS_rename
    has_folders = call->number != SYS_rename;
#endif
    int dir_fd = has_folders ? (int)call->arguments[2 * which] : AT_FDCWD;
    auto_free char *given =
        memory_copy(call->tid, call->arguments[has_folders ? 2 * which + 1 : which], PATH_MAX)
            .bytes;
    auto_free char *start = dir_fd == AT_FDCWD ? xformat("/proc/%d/cwd", call->tid)
                                               : xformat("/proc/%d/fd/%d", call->tid, dir_fd);
    return *given ? path_join(start, given) : xstrdup("");
}

/* Gives the real path if it is a folder that has something in a lower layer, or NULL. */
static char *find_lower_folder(const char *path, int scratch_fd)
{
    struct stat info, root, upper;
    if (lstat(path, &info) < 0 || !S_ISDIR(info.st_mode) || stat("/", &root) < 0 ||
        info.st_dev != root.st_dev)
        return NULL;
    auto_free char *real = realpath(path, NULL);
    auto_free char *in_upper = real && real[1] ? xformat("upper%s", real) : NULL;
    /* An overlay gives a folder that is merged from several layers a link count of 1. */
    bool is_lower = in_upper && (info.st_nlink == 1 ||
                                 fstatat(scratch_fd, in_upper, &upper, AT_SYMLINK_NOFOLLOW) < 0);
    return is_lower ? xstrdup(real) : NULL;
}

/* A copy can be large, so none is made for a rename that will fail or do nothing anyway. */
static bool may_move(const char *folder, const char *to)
{
    auto_free char *trimmed = xstrdup(to);
    for (size_t size = strlen(trimmed); size > 1 && trimmed[size - 1] == '/'; size--)
        trimmed[size - 1] = 0;
    auto_free char *parent = path_parent(trimmed), *real_parent = realpath(parent, NULL),
                   *real = realpath(trimmed, NULL);
    return real_parent && !path_below(real_parent, folder) && !string_is(real, folder);
}

int rename_prepare(const struct held_call *call, int scratch_fd, struct error *err)
{
    bool exchanges = call->number == SYS_renameat2 && (call->arguments[4] & RENAME_EXCHANGE);
    for (size_t which = 0; which <= exchanges; which++) {
        auto_free char *from = read_path(call, which),
                       *folder = find_lower_folder(from, scratch_fd);
        auto_free char *to = folder ? read_path(call, 1 - which) : NULL;
        if (folder && may_move(folder, to) && copy_up(folder, err) < 0)
            return -1;
    }
    return 0;
}
