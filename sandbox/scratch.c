#include "sandbox/scratch.h"

#include "base/files.h"

#include <unistd.h>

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
