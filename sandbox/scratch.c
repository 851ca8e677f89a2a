#include "sandbox/scratch.h"

#include "base/files.h"

#include <sys/statvfs.h>
#include <unistd.h>

enum {
    SKIPS_MAX = 20,
    SMALL_LIMIT_BYTES = 1 << 30 /* below it, the disk's other users outweigh the test */
};

struct usage {
    int dir_fd;
    dev_t device;
    uint64_t bytes;
};

static int add_usage(void *context, const char *path, const struct stat *info)
{
    struct usage *usage = context;
    if (info->st_dev != usage->device && S_ISDIR(info->st_mode))
        return FOLDER_SKIP;
    usage->bytes += LARGER((uint64_t)info->st_blocks, 1) * 512;
    return S_ISDIR(info->st_mode) && faccessat(usage->dir_fd, path, R_OK | X_OK, 0) == 0
               ? FOLDER_ENTER
               : FOLDER_SKIP;
}

uint64_t scratch_usage_bytes(int dir_fd)
{
    struct stat info;
    if (fstat(dir_fd, &info) < 0)
        return 0;
    struct usage usage = { dir_fd, info.st_dev, 0 };
    (void)folder_walk(dir_fd, ".", add_usage, &usage);
    return usage.bytes;
}

struct scratch_watch scratch_watch_start(int dir_fd)
{
    struct statvfs disk = { 0 };
    (void)fstatvfs(dir_fd, &disk);
    return (struct scratch_watch){ .disk_free_bytes = disk.f_bavail * disk.f_frsize };
}

bool scratch_is_over(struct scratch_watch *watch, int dir_fd, uint64_t limit_bytes)
{
    struct scratch_watch now = scratch_watch_start(dir_fd);
    uint64_t lost_bytes = LARGER(watch->disk_free_bytes, now.disk_free_bytes) - now.disk_free_bytes;
    /* Room that others free meanwhile hides some of the loss. */
    if (watch->used_bytes + 2 * lost_bytes < limit_bytes && limit_bytes >= SMALL_LIMIT_BYTES &&
        watch->skipped++ < SKIPS_MAX)
        return false;
    *watch = now;
    watch->used_bytes = scratch_usage_bytes(dir_fd);
    return watch->used_bytes > limit_bytes;
}
