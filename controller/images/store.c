#include "controller/images/store.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#define FOLDER_NAME "unpacked-1"
enum {
    KEPT_S = 14 * 24 * 60 * 60,
    ROOTS_MAX_GIB = 128,
    FREE_SPACE_DIVISOR = 2,
    NOTE_MAX_BYTES = 16 * 1024 * 1024
};

struct root_use {
    const char *name;
    uint64_t bytes;
    struct timespec time;
};

static char *path_of(const char *cache_dir, const char *part, const struct digest *key)
{
    return xformat("%s/" FOLDER_NAME "/%s/%s", cache_dir, part, key ? digest_to_hex(key).text : "");
}

static int write_text(const char *cache_dir, const char *part, const struct digest *key,
                      const char *text)
{
    auto_free char *folder = path_of(cache_dir, part, NULL), *path = path_of(cache_dir, part, key);
    return folder_make(AT_FDCWD, folder, 0700) < 0 ? -1
                                                   : file_replace(path, text, strlen(text), 0600);
}

/* A root is moved away under its lock, so the name is checked once that is held. */
static int lock_root(const char *path, int how)
{
    auto_close int fd = folder_open(AT_FDCWD, path);
    struct stat held, named;
    return fd < 0 || TEMP_FAILURE_RETRY(flock(fd, how)) < 0 || fstat(fd, &held) < 0 ||
                   stat(path, &named) < 0 || held.st_ino != named.st_ino
               ? -1
               : fd_take(&fd);
}

/* The root's own mtime cannot tell of its use, since tests see that. */
bool store_find(const char *cache_dir, const struct digest *key, struct stored *ret)
{
    auto_free char *path = path_of(cache_dir, "roots", key), *use = path_of(cache_dir, "uses", key);
    int fd = lock_root(path, LOCK_SH);
    if (fd < 0)
        return false;
    (void)utimensat(AT_FDCWD, use, NULL, 0);
    *ret = (struct stored){ xstrdup(path), fd };
    return true;
}

void stored_clear(struct stored *stored)
{
    if (stored->path)
        fd_close(&stored->fd);
    free(stored->path);
    stored->path = NULL;
}

int store_scratch(const char *cache_dir, struct stored *ret, struct error *err)
{
    auto_free char *parent = path_of(cache_dir, "partial", NULL);
    struct digest_hex name = random_hex(16);
    int fd = folder_make_locked(parent, name.text, 0700);
    if (fd < 0)
        return error_set(err, errno, "cannot write to %s", parent);
    *ret = (struct stored){ path_join(parent, name.text), fd };
    return 0;
}

void store_drop(struct stored *scratch)
{
    if (scratch->path)
        (void)folder_remove(AT_FDCWD, scratch->path);
    stored_clear(scratch);
}

int store_lock(const char *cache_dir, const struct digest *key, struct error *err)
{
    auto_free char *folder = path_of(cache_dir, "locks", NULL),
                   *path = path_of(cache_dir, "locks", key);
    auto_close int fd = folder_make(AT_FDCWD, folder, 0700) < 0
                            ? -1
                            : open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) < 0)
        return error_set(err, errno, "cannot write to %s", folder);
    return fd_take(&fd);
}

static bool is_stale(struct timespec last_use)
{
    return last_use.tv_sec < time(NULL) - KEPT_S;
}

static void remove_stale_files(const char *cache_dir, const char *part)
{
    auto_free char *folder = path_of(cache_dir, part, NULL);
    auto_strings struct strings names = { 0 };
    (void)folder_list(AT_FDCWD, folder, &names);
    array_each(name, &names) {
        auto_free char *path = path_join(folder, *name);
        auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
        struct stat info;
        if (fd >= 0 && fstat(fd, &info) == 0 && is_stale(info.st_mtim) &&
            flock(fd, LOCK_EX | LOCK_NB) == 0)
            (void)unlink(path);
    }
}

/* A root that has lost its file counts as unused for ever. */
static struct root_use read_use(int uses_fd, const char *name)
{
    struct stat info;
    auto_free char *text = file_read_line(uses_fd, name);
    if (!text || fstatat(uses_fd, name, &info, 0) < 0)
        return (struct root_use){ name };
    return (struct root_use){ name, strtoull(text, NULL, 10), info.st_mtim };
}

static int compare_uses(const void *a, const void *b)
{
    int64_t left = file_time_ns(((const struct root_use *)a)->time),
            right = file_time_ns(((const struct root_use *)b)->time);
    return (left > right) - (left < right);
}

/* The rename comes first, so that nobody finds a root that is half removed. */
static bool evict(const char *roots, int uses_fd, const char *name, int bin_fd)
{
    auto_free char *path = path_join(roots, name);
    auto_close int fd = lock_root(path, LOCK_EX | LOCK_NB);
    if (fd < 0)
        return false;
    (void)unlinkat(uses_fd, name, 0);
    if (renameat(AT_FDCWD, path, bin_fd, name) < 0)
        return false;
    fd_close(&fd);
    (void)folder_remove(bin_fd, name);
    return true;
}

static void trim_roots(const char *cache_dir, int bin_fd)
{
    auto_free char *roots = path_of(cache_dir, "roots", NULL),
                   *folder = path_of(cache_dir, "uses", NULL);
    auto_close int uses_fd = folder_open(AT_FDCWD, folder);
    auto_strings struct strings names = { 0 };
    (void)folder_list(AT_FDCWD, roots, &names);
    ARRAY(struct root_use) uses = { 0 };
    uint64_t total_bytes = 0, limit_bytes = (uint64_t)ROOTS_MAX_GIB << 30;
    array_each(name, &names) {
        struct root_use use = read_use(uses_fd, *name);
        array_push(&uses, use);
        total_bytes += use.bytes;
    }
    struct statvfs disk;
    if (fstatvfs(bin_fd, &disk) == 0 && disk.f_blocks)
        limit_bytes = SMALLER(limit_bytes,
                              (disk.f_bavail * disk.f_frsize + total_bytes) / FREE_SPACE_DIVISOR);
    array_sort(&uses, compare_uses);
    array_each(use, &uses)
        if ((total_bytes > limit_bytes || is_stale(use->time)) &&
            evict(roots, uses_fd, use->name, bin_fd))
            total_bytes -= use->bytes;
    free(uses.items);
}

/* Each of a file's hard links counts for its part. */
static int add_size(void *context, const char *path, const struct stat *info)
{
    (void)path;
    *(uint64_t *)context +=
        (uint64_t)info->st_blocks * 512 / (S_ISDIR(info->st_mode) ? 1 : LARGER(info->st_nlink, 1));
    return FOLDER_ENTER;
}

static int write_size(const char *cache_dir, const struct digest *key, int root_fd)
{
    uint64_t bytes = 0;
    (void)folder_walk(root_fd, ".", add_size, &bytes);
    auto_free char *text = xformat("%" PRIu64 "\n", bytes);
    return write_text(cache_dir, "uses", key, text);
}

/* Gives a descriptor whose lock keeps the new root from being evicted. After a power cut, a folder
 * with its final name must not hold empty files. */
static int fill_and_name(const char *cache_dir, const struct digest *key, int scratch_fd,
                         store_filler *fill, void *context, struct error *err)
{
    auto_free char *folder = path_of(cache_dir, "roots", NULL),
                   *path = path_of(cache_dir, "roots", key);
    auto_close int root_fd =
        mkdirat(scratch_fd, "root", 0755) < 0 ? -1 : folder_open(scratch_fd, "root");
    if (root_fd >= 0 && fill(context, root_fd, err) < 0)
        return -1;
    if (root_fd < 0 || flock(root_fd, LOCK_SH) < 0 || write_size(cache_dir, key, root_fd) < 0 ||
        syncfs(root_fd) < 0 || folder_make(AT_FDCWD, folder, 0700) < 0 ||
        (renameat(scratch_fd, "root", AT_FDCWD, path) < 0 && errno != ENOTEMPTY))
        return error_set(err, errno, "cannot write to %s", folder);
    return fd_take(&root_fd);
}

int store_get(const char *cache_dir, const struct digest *key, store_filler *fill, void *context,
              struct stored *ret, struct error *err)
{
    if (store_find(cache_dir, key, ret))
        return 0;
    auto_close int lock_fd = store_lock(cache_dir, key, err);
    if (lock_fd >= 0 && store_find(cache_dir, key, ret))
        return 0;
    __attribute__((cleanup(store_drop))) struct stored scratch = { 0 };
    if (lock_fd < 0 || store_scratch(cache_dir, &scratch, err) < 0)
        return -1;
    remove_stale_files(cache_dir, "notes");
    remove_stale_files(cache_dir, "locks");
    /* The new root's size is known only afterwards, but it may need the room before. */
    trim_roots(cache_dir, scratch.fd);
    auto_close int root_fd = fill_and_name(cache_dir, key, scratch.fd, fill, context, err);
    if (root_fd < 0)
        return -1;
    if (!store_find(cache_dir, key, ret))
        return error_set(err, errno, "cannot open what was unpacked in %s", cache_dir);
    trim_roots(cache_dir, scratch.fd);
    return 0;
}

bool store_read_note(const char *cache_dir, const struct digest *key, struct buffer *out)
{
    auto_free char *path = path_of(cache_dir, "notes", key);
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fd_read_all(fd, NOTE_MAX_BYTES, out) < 0)
        return false;
    (void)futimens(fd, NULL);
    return true;
}

void store_write_note(const char *cache_dir, const struct digest *key, const char *text)
{
    (void)write_text(cache_dir, "notes", key, text);
}

struct digest store_key_of_file(int fd, const char *purpose)
{
    struct stat info = { 0 };
    (void)fstat(fd, &info);
    uint64_t numbers[] = { info.st_dev, info.st_ino, (uint64_t)info.st_size,
                           (uint64_t)file_time_ns(info.st_mtim),
                           (uint64_t)file_time_ns(info.st_ctim) };
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_add_field(&hasher, purpose);
    hasher_add(&hasher, numbers, sizeof numbers);
    return hasher_finish(&hasher);
}
