#include "sandbox/view/beneath.h"

#include "base/digest.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "sandbox/sandbox.h"
#include "sandbox/view/mounts.h"
#include "sandbox/view/template.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* A marker is known by its mtime. */
static const struct timespec marked = { 1, 19700101 };

/* A link to a neighbour stays one, as the name of the file behind it gives a driver's version. */
static bool stays_a_link(const struct strings *pairs, const char *source)
{
    auto_free char *target = file_read_link(AT_FDCWD, source), *folder = path_parent(source);
    auto_free char *neighbour = target && path_is_name(target) ? path_join(folder, target) : NULL;
    return neighbour && strings_contain(pairs, neighbour);
}

int beneath_make_layer(const struct strings *pairs, const char *layer, struct error *err)
{
    if (mount_make_point(layer, S_IFDIR, err) < 0)
        return -1;
    auto_strings struct strings markers = { 0 };
    for (size_t i = 0; i + 1 < pairs->count; i += 2) {
        const char *source = pairs->items[i + 1];
        auto_free char *marker = xformat("%s%s", layer, pairs->items[i]);
        struct stat info;
        if (stat(source, &info) < 0)
            continue; /* it dangles, or the runner's config hides it */
        if (S_ISREG(info.st_mode) && stays_a_link(pairs, source)) {
            if (mount_copy_link(source, marker, err) < 0)
                return -1;
        } else if (mount_make_point(marker, info.st_mode, err) < 0) {
            return -1;
        } else {
            strings_add(&markers, marker);
        }
    }
    /* Last, since a new name in a folder changes its mtime. */
    array_each(marker, &markers)
        if (utimensat(AT_FDCWD, *marker, (struct timespec[]){ marked, marked }, 0) < 0)
            return error_set(err, errno, "cannot make the mount point %s", *marker);
    return 0;
}

static int make_links(const struct strings *pairs, const char *layer, struct error *err)
{
    for (size_t i = 0; i + 1 < pairs->count; i += 2) {
        auto_free char *link = xformat(SANDBOX_RUNNER "%s", pairs->items[i + 1]),
                       *path = xformat("%s%s", layer, pairs->items[i]);
        if (symlink(link, path) < 0 && mount_make_link(link, path, err) < 0)
            return -1;
    }
    return 0;
}

/* The links depend only on the runner's driver, so tests share them. Inits that run at once may
 * each make a set, and the first rename counts. */
char *beneath_links_layer(const struct strings *pairs, struct error *err)
{
    struct hasher hasher;
    hasher_start(&hasher);
    array_each(path, pairs)
        hasher_add_field(&hasher, *path);
    struct digest digest = hasher_finish(&hasher);
    auto_free char *layer = xformat(TEMPLATE_LINKS "%.32s", digest_to_hex(&digest).text);
    if (access(layer, F_OK) == 0)
        return xstrdup(layer);
    auto_free char *draft = xformat("%s-%s", layer, random_hex(16).text);
    if (make_links(pairs, draft, err) < 0)
        return NULL;
    return xstrdup(rename(draft, layer) == 0 ? layer : draft);
}

int beneath_mount(const struct strings *pairs, const char *root, struct error *err)
{
    auto_close int root_fd = pairs->count ? open(root, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    for (size_t i = 0; i + 1 < pairs->count; i += 2) {
        /* The caller chose the other layers, so no link is followed. */
        auto_close int fd = file_open_beneath(root_fd, path_from_root(pairs->items[i]), O_PATH, 0);
        struct stat info;
        if (fd < 0 || fstat(fd, &info) < 0 || S_ISLNK(info.st_mode) ||
            file_time_ns(info.st_mtim) != file_time_ns(marked))
            continue;
        auto_free char *target = xformat("%s%s", root, pairs->items[i]);
        if (mount_attach(pairs->items[i + 1], target, MS_BIND | MS_REC, err) < 0)
            return -1;
    }
    return 0;
}
