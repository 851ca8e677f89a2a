#include "controller/files/return/leftovers.h"

#include "base/digest.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"
#include "base/path.h"
#include "controller/files/find/fence.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

/* It exists only while it holds a list. A list is paths that each end with a NUL. */
#define FOLDER_NAME "writing-1"
#define TEMPORARY_PREFIX ".rrun-tmp-"
enum {
    OPEN_TRIES = 8,
    LIST_MAX_BYTES = 256 * 1024 * 1024
};

void leftovers_init(struct leftovers *list, const char *cache_dir)
{
    *list = (struct leftovers){ .cache_dir = cache_dir, .fd = -1 };
    snprintf(list->prefix, sizeof list->prefix, TEMPORARY_PREFIX "%.16s", random_hex(16).text);
}

/* Until the list is locked, another call may remove it or its folder. */
static int open_list(const struct leftovers *list)
{
    auto_free char *folder = path_join(list->cache_dir, FOLDER_NAME),
                   *path = path_join(folder, list->prefix);
    for (int i = 0; i < OPEN_TRIES && folder_make(AT_FDCWD, folder, 0700) == 0; i++) {
        auto_close int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        if (fd >= 0 && flock(fd, LOCK_EX) < 0)
            unlink(path);
        else if (fd >= 0 && access(path, F_OK) == 0)
            return fd_take(&fd);
    }
    return -1;
}

void leftovers_add_folder(struct leftovers *list, const char *folder)
{
    if (!list->cache_dir || path_set_has(&list->folders, folder))
        return;
    path_set_add(&list->folders, folder);
    if (list->fd < 0)
        list->fd = open_list(list);
    if (list->fd >= 0)
        (void)fd_write_all(list->fd, folder, strlen(folder) + 1);
}

void leftovers_sync(const struct leftovers *list)
{
    if (list->fd >= 0)
        (void)fdatasync(list->fd);
}

void leftovers_clear(struct leftovers *list)
{
    path_set_clear(&list->folders);
    if (list->fd < 0)
        return;
    auto_free char *folder = path_join(list->cache_dir, FOLDER_NAME),
                   *path = path_join(folder, list->prefix);
    unlink(path);
    fd_close(&list->fd);
    rmdir(folder);
}

bool leftovers_may_exist(const char *cache_dir)
{
    auto_free char *folder = path_join(cache_dir, FOLDER_NAME);
    return access(folder, F_OK) == 0;
}

static void sweep_folder(const char *folder, const char *prefix)
{
    auto_close int fd =
        path_is_clean(folder) ? file_open_without_links(folder, O_PATH | O_DIRECTORY) : -1;
    auto_strings struct strings names = { 0 };
    if (fd < 0 || folder_list(fd, ".", &names) < 0)
        return;
    array_each(name, &names)
        if (string_after(*name, prefix))
            unlinkat(fd, *name, 0);
}

void leftovers_sweep(const char *cache_dir)
{
    loop_expect_off("removing a killed call's temporary files");
    auto_free char *folder = path_join(cache_dir, FOLDER_NAME);
    auto_strings struct strings prefixes = { 0 };
    (void)folder_list(AT_FDCWD, folder, &prefixes);
    array_each(prefix, &prefixes) {
        auto_free char *path = path_join(folder, *prefix);
        auto_close int fd = open(path, O_RDWR | O_CLOEXEC);
        auto_buffer struct buffer text = { 0 };
        if (fd < 0 || !string_after(*prefix, TEMPORARY_PREFIX) ||
            flock(fd, LOCK_EX | LOCK_NB) < 0 || fd_read_all(fd, LIST_MAX_BYTES, &text) < 0)
            continue;
        for (size_t at = 0; at < text.size; at += strlen(text.data + at) + 1)
            sweep_folder(text.data + at, *prefix);
        unlink(path);
    }
    rmdir(folder);
}
