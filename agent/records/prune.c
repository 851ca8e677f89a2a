#include "agent/records/prune.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    PRUNE_EVERY_S = 3600
};

struct record_file {
    const char *path;
    const char *stamp; /* of a held file */
    int64_t used_ns;
    uint64_t bytes;
};

struct record_files {
    ARRAY(struct record_file) list;
    struct arena arena;
};

static void list_items(int dir_fd, const char *folder, struct record_files *items)
{
    auto_strings struct strings names = { 0 };
    (void)folder_list(dir_fd, folder, &names);
    array_each(name, &names) {
        bool is_stamp = string_ends_with(*name, USED_SUFFIX);
        struct record_file item = { arena_format(&items->arena, "%s/%s", folder, *name) };
        struct stat info;
        if (is_stamp != string_is(folder, "files") || fstatat(dir_fd, item.path, &info, 0) < 0)
            continue;
        item.used_ns = file_time_ns(info.st_mtim);
        if (is_stamp) {
            item.stamp = item.path;
            item.path =
                arena_copy(&items->arena, item.stamp, strlen(item.stamp) - strlen(USED_SUFFIX));
            (void)fstatat(dir_fd, item.path, &info, 0);
        }
        item.bytes = disk_charge((uint64_t)info.st_size);
        array_push(&items->list, item);
    }
}

static int newest_first(const void *a, const void *b)
{
    const struct record_file *left = a, *right = b;
    if (left->used_ns != right->used_ns)
        return left->used_ns > right->used_ns ? -1 : 1;
    return (left->stamp == NULL) - (right->stamp == NULL);
}

/* Jobs go on ending while this runs, and one may have used the file since it was listed. */
static bool was_used_again(int dir_fd, const struct record_file *item)
{
    struct stat info;
    return fstatat(dir_fd, item->stamp ? item->stamp : item->path, &info, 0) == 0 &&
           file_time_ns(info.st_mtim) != item->used_ns;
}

/* A file is stamped whenever a record uses it, so it sorts before all of its records. Cutting the
 * list anywhere therefore leaves no record without its files. */
static void cut(int dir_fd, struct record_files *items, uint64_t max_bytes, uint64_t age_ms)
{
    int64_t oldest_s = time(NULL) - (int64_t)(age_ms / 1000) - 1;
    uint64_t total = 0;
    array_sort(&items->list, newest_first);
    array_each(item, &items->list) {
        total += item->bytes;
        bool is_open_log = item == items->list.items && string_after(item->path, "passed/");
        if (((total <= max_bytes || is_open_log) && item->used_ns / 1000000000 >= oldest_s) ||
            was_used_again(dir_fd, item))
            continue;
        unlinkat(dir_fd, item->path, 0);
        if (item->stamp)
            unlinkat(dir_fd, item->stamp, 0);
    }
    free(items->list.items);
    arena_clear(&items->arena);
}

void records_prune_if_due(int dir_fd, uint64_t added_bytes, bool is_forced,
                          struct record_limits limits)
{
    loop_expect_off("pruning records");
    /* Agents may overwrite each other's counts, which only puts the next pruning off a little. */
    struct {
        int64_t pruned_s;
        uint64_t added_bytes;
    } growth;
    auto_close int fd = openat(dir_fd, "growth", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (pread(fd, &growth, sizeof growth, 0) != sizeof growth)
        memset(&growth, 0, sizeof growth);
    growth.added_bytes += added_bytes;
    uint64_t slack = limits.failed_bytes / 16;
    int64_t now_s = time(NULL);
    if (is_forced || growth.added_bytes > slack ||
        llabs(now_s - growth.pruned_s) >= PRUNE_EVERY_S) {
        struct record_files failed = { 0 }, passed = { 0 };
        list_items(dir_fd, "failed", &failed);
        list_items(dir_fd, "files", &failed);
        cut(dir_fd, &failed, limits.failed_bytes - slack, limits.age_ms);
        list_items(dir_fd, "passed", &passed);
        cut(dir_fd, &passed, limits.passed_bytes / 4 * 3, limits.age_ms);
        growth.pruned_s = now_s;
        growth.added_bytes = 0;
    }
    if (pwrite(fd, &growth, sizeof growth, 0) < 0)
        errno = 0; /* then every addition prunes */
}
