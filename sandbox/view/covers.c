#include "sandbox/view/covers.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "sandbox/view/mounts.h"

#include <fcntl.h>
#include <sys/stat.h>

/* The dynamic loader passes over a file that it may not read, but gives up at an empty one. */
#define UNREADABLE "unreadable"

static int write_file(const char *path, const char *text, mode_t mode, struct error *err)
{
    if (mount_make_point(path, S_IFREG, err) < 0)
        return -1;
    auto_close int fd = open(path, O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fd_write_all(fd, text, strlen(text)) < 0 || fchmod(fd, mode) < 0)
        return error_set(err, errno, "cannot write %s", path);
    return 0;
}

int covers_write_files(const struct strings *pairs, const char *layer, struct error *err)
{
    for (size_t i = 0; i + 1 < pairs->count; i += 2) {
        auto_free char *path = xformat("%s%s", layer, pairs->items[i]);
        if (write_file(path, pairs->items[i + 1], 0644, err) < 0)
            return -1;
    }
    return 0;
}

int covers_mount(const struct strings *pairs, const char *layer, const char *root,
                 struct error *err)
{
    if (pairs->count && write_file(UNREADABLE, "", 0, err) < 0)
        return -1;
    auto_close int root_fd = pairs->count ? open(root, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    for (size_t i = 0; i + 1 < pairs->count; i += 2) {
        const char *path = pairs->items[i], *folder = pairs->items[i + 1];
        /* The caller chose some of what is on the way, so no link is followed. */
        auto_close int fd = file_open_beneath(root_fd, path_from_root(path), O_PATH, 0);
        struct stat info;
        if (fd < 0 || fstat(fd, &info) < 0 ||
            (info.st_mode & S_IFMT) != (*folder ? S_IFDIR : S_IFREG))
            continue;
        auto_free char *source = *folder ? xformat("%s%s", layer, folder) : xstrdup(UNREADABLE),
                       *target = xformat("%s%s", root, path);
        if ((*folder && mount_make_point(source, S_IFDIR, err) < 0) ||
            mount_attach(source, target, MS_BIND, err) < 0)
            return -1;
    }
    return 0;
}
