#include "controller/images/store.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#define FOLDER_NAME "unpacked-1"
enum {
    DAY_S = 24 * 60 * 60,
    KEPT_DAYS = 14,
    NOTE_MAX_BYTES = 16 * 1024 * 1024
};

static char *path_of(const char *cache_dir, const char *part, const struct digest *key)
{
    return xformat("%s/" FOLDER_NAME "/%s/%s", cache_dir, part, key ? digest_to_hex(key).text : "");
}

static bool is_older(int fd, time_t days)
{
    struct stat info;
    return fstat(fd, &info) == 0 && info.st_mtime < time(NULL) - days * DAY_S;
}

static void note_use(int fd)
{
    if (is_older(fd, 1))
        (void)futimens(fd, NULL);
}

/* Pruning moves a folder away while it holds the lock, so the name is checked after the wait. */
bool store_find(const char *cache_dir, const struct digest *key, struct stored *ret)
{
    auto_free char *path = path_of(cache_dir, "roots", key);
    auto_close int fd = folder_open(AT_FDCWD, path);
    struct stat held, named;
    if (fd < 0 || flock(fd, LOCK_SH) < 0 || fstat(fd, &held) < 0 || stat(path, &named) < 0 ||
        held.st_ino != named.st_ino)
        return false;
    note_use(fd);
    *ret = (struct stored){ xstrdup(path), fd_take(&fd) };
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

static void prune(const char *cache_dir, const char *part, int bin_fd)
{
    auto_free char *folder = path_of(cache_dir, part, NULL);
    auto_strings struct strings names = { 0 };
    (void)folder_list(AT_FDCWD, folder, &names);
    array_each(name, &names) {
        auto_free char *path = path_join(folder, *name), *binned = xformat("%s-%s", part, *name);
        auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
        if (fd >= 0 && is_older(fd, KEPT_DAYS) && flock(fd, LOCK_EX | LOCK_NB) == 0 &&
            renameat(AT_FDCWD, path, bin_fd, binned) == 0)
            (void)folder_remove(bin_fd, binned);
    }
}

/* After a power cut, a folder with its final name must not hold empty files. */
static int fill_and_name(const char *cache_dir, const struct digest *key, int scratch_fd,
                         store_filler *fill, void *context, struct error *err)
{
    auto_free char *folder = path_of(cache_dir, "roots", NULL),
                   *path = path_of(cache_dir, "roots", key);
    auto_close int root_fd =
        mkdirat(scratch_fd, "root", 0755) < 0 ? -1 : folder_open(scratch_fd, "root");
    if (root_fd >= 0 && fill(context, root_fd, err) < 0)
        return -1;
    if (root_fd < 0 || syncfs(root_fd) < 0 || folder_make(AT_FDCWD, folder, 0700) < 0 ||
        (renameat(scratch_fd, "root", AT_FDCWD, path) < 0 && errno != ENOTEMPTY))
        return error_set(err, errno, "cannot write to %s", folder);
    return 0;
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
    prune(cache_dir, "roots", scratch.fd);
    prune(cache_dir, "notes", scratch.fd);
    prune(cache_dir, "locks", scratch.fd);
    if (fill_and_name(cache_dir, key, scratch.fd, fill, context, err) < 0)
        return -1;
    return store_find(cache_dir, key, ret)
               ? 0
               : error_set(err, errno, "cannot open what was unpacked in %s", cache_dir);
}

bool store_read_note(const char *cache_dir, const struct digest *key, struct buffer *out)
{
    auto_free char *path = path_of(cache_dir, "notes", key);
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fd_read_all(fd, NOTE_MAX_BYTES, out) < 0)
        return false;
    note_use(fd);
    return true;
}

void store_write_note(const char *cache_dir, const struct digest *key, const char *text)
{
    auto_free char *folder = path_of(cache_dir, "notes", NULL),
                   *path = path_of(cache_dir, "notes", key);
    if (folder_make(AT_FDCWD, folder, 0700) == 0)
        (void)file_replace(path, text, strlen(text), 0600);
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
