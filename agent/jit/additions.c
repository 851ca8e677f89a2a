#include "agent/jit/additions.h"

#include "agent/jit/folders.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "base/path_set.h"
#include "base/units.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    BLOCK_BYTES = 4096,
    KEPT_PATH_MAX_BYTES = 1024
};

struct taker {
    struct additions *additions;
    const struct sandbox_config *config;
    int home_fd, base_fd;
    uint64_t max_bytes;
};

char *jit_work_path(const struct sandbox_config *config)
{
    return xformat("%s/trees/jit-%s", config->work_dir, random_hex(16).text);
}

/* With a block for each folder above it, since caches give most files a folder of their own. */
static uint64_t bytes_on_disk(const struct stat *info)
{
    return ((uint64_t)info->st_size / BLOCK_BYTES + 2) * BLOCK_BYTES;
}

/* The overlay copies a file up as soon as it is opened for writing, or touched. */
static bool is_unchanged(int fd, const struct stat *info, int old_fd, const struct stat *old)
{
    if (info->st_size != old->st_size)
        return false;
    struct digest now, before;
    return file_time_ns(info->st_mtim) == file_time_ns(old->st_mtim) ||
           (digest_of_file(fd, &now) == 0 && digest_of_file(old_fd, &before) == 0 &&
            digest_equal(&now, &before));
}

static int copy_aside(const struct taker *taker, int fd, const struct stat *info)
{
    struct additions *additions = taker->additions;
    if (!additions->folder && mkdir(additions->folder = jit_work_path(taker->config), 0700) < 0)
        return -1;
    auto_free char *path = xformat("%s/%zu", additions->folder, additions->list.count);
    auto_close int to = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return to < 0 || lseek(fd, 0, SEEK_SET) < 0 || fd_copy(fd, to) < 0 ||
                   fchmod(to, (info->st_mode & 0755) | 0600) < 0 ||
                   fchown(to, taker->config->uid, taker->config->gid) < 0
               ? -1
               : futimens(to, (struct timespec[]){ info->st_mtim, info->st_mtim });
}

/* A root agent must not be led to a file that the test could not read itself. */
static int take_file(struct taker *taker, const char *path)
{
    struct additions *additions = taker->additions;
    struct stat info, old = { 0 };
    auto_close int fd = file_open_beneath(taker->home_fd, path, O_RDONLY | O_NONBLOCK, 0);
    if (fd < 0 || fstat(fd, &info) < 0 || !S_ISREG(info.st_mode) ||
        info.st_uid != taker->config->uid || sandbox_is_stub(&info))
        return FOLDER_SKIP;
    auto_close int old_fd =
        taker->base_fd < 0 ? -1 : file_open_beneath(taker->base_fd, path, O_RDONLY, 0);
    if (old_fd >= 0 && fstat(old_fd, &old) == 0 && is_unchanged(fd, &info, old_fd, &old))
        return FOLDER_SKIP;
    additions->bytes += bytes_on_disk(&info);
    if (additions->bytes > taker->max_bytes || additions->list.count == JIT_FILES_MAX) {
        errno = EFBIG;
        return -1;
    }
    if (copy_aside(taker, fd, &info) < 0)
        return -1;
    array_push(&additions->list, (struct addition){ xstrdup(path), old.st_ino });
    return FOLDER_SKIP;
}

static bool is_kept_or_above(const char *path)
{
    for (const char *const *folder = kept_folders; *folder; folder++)
        if (path_below(path, *folder) || path_below(*folder, path))
            return true;
    return false;
}

static int take_entry(void *context, const char *path, const struct stat *info)
{
    struct taker *taker = context;
    if (strlen(path) > KEPT_PATH_MAX_BYTES || !is_kept_or_above(path))
        return FOLDER_SKIP;
    if (S_ISDIR(info->st_mode))
        return faccessat(taker->home_fd, path, R_OK | X_OK, 0) == 0 ? FOLDER_ENTER : FOLDER_SKIP;
    auto_free char *folder = path_parent(path);
    return S_ISREG(info->st_mode) && path_below_any(folder, kept_folders) ? take_file(taker, path)
                                                                          : FOLDER_SKIP;
}

int additions_take(struct additions *ret, const struct sandbox_config *config, int home_fd,
                   int base_fd, uint64_t max_bytes, struct error *err)
{
    struct taker taker = { ret, config, home_fd, base_fd, max_bytes };
    if (folder_walk(home_fd, ".", take_entry, &taker) == 0)
        return 0;
    if (errno == EFBIG)
        error_format(err, 0,
                     "it left over %s, half of the runner's jit-cache-size, or over %d files",
                     units_show_size(max_bytes).text, JIT_FILES_MAX);
    else
        error_format(err, errno, "cannot copy them");
    additions_clear(ret);
    return -1;
}

/* Of two tests that wrote one file, the first wins. An index and its data must be of one test, so
 * the second then replaces nothing else in that folder either. */
static void find_overtaken(struct additions *additions, int cache_fd)
{
    struct path_set folders = { 0 };
    array_each(each, &additions->list) {
        struct stat now = { 0 };
        (void)fstatat(cache_fd, each->path, &now, AT_SYMLINK_NOFOLLOW);
        auto_free char *folder = path_parent(each->path);
        each->is_overtaken = now.st_ino != each->replaces;
        if (each->is_overtaken)
            path_set_add(&folders, folder);
    }
    array_each(each, &additions->list) {
        auto_free char *folder = path_parent(each->path);
        each->is_overtaken |= each->replaces && path_set_has(&folders, folder);
    }
    path_set_clear(&folders);
}

void additions_apply(struct additions *additions, int cache_fd, uint64_t *bytes, uint64_t *files)
{
    find_overtaken(additions, cache_fd);
    array_each(each, &additions->list) {
        auto_free char *from = xformat("%s/%td", additions->folder, each - additions->list.items),
                       *folder = path_parent(each->path);
        struct stat info, old;
        bool replaces = fstatat(cache_fd, each->path, &old, AT_SYMLINK_NOFOLLOW) == 0;
        if (each->is_overtaken || stat(from, &info) < 0 ||
            folder_make(cache_fd, folder, 0700) < 0 ||
            renameat(AT_FDCWD, from, cache_fd, each->path) < 0)
            continue;
        *bytes += bytes_on_disk(&info);
        *bytes -= replaces ? SMALLER(bytes_on_disk(&old), *bytes) : 0;
        *files += !replaces;
    }
}

void additions_clear(struct additions *additions)
{
    if (additions->folder)
        (void)folder_remove(AT_FDCWD, additions->folder);
    free(additions->folder);
    array_each(each, &additions->list)
        free(each->path);
    free(additions->list.items);
    *additions = (struct additions){ 0 };
}
