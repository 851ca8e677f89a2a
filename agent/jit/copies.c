#include "agent/jit/copies.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    IDLE_MAX = 8,
    /* While a suite fills a large cache, a new copy for each test would take longer than the tests.
     * So within a call, an old one serves for this many times as long as its making took. */
    STALE_FACTOR = 20
};

struct linker {
    const struct sandbox_config *config;
    int from_fd, to_fd;
};

static int link_entry(void *context, const char *path, const struct stat *info)
{
    const struct linker *linker = context;
    if (!S_ISDIR(info->st_mode))
        return linkat(linker->from_fd, path, linker->to_fd, path, 0);
    return mkdirat(linker->to_fd, path, 0700) < 0 ||
                   fchownat(linker->to_fd, path, linker->config->uid, linker->config->gid, 0) < 0
               ? -1
               : FOLDER_ENTER;
}

static int own_folder(void *context, const char *path, const struct stat *info)
{
    const struct sandbox_config *config = context;
    (void)info;
    return chown(path, config->uid, config->gid) < 0 ? -1 : FOLDER_ENTER;
}

static int fill(const struct sandbox_config *config, int user_fd, const struct cache_copy *copy)
{
    if (folder_make(AT_FDCWD, copy->home_path, 0755) < 0 ||
        folder_walk(AT_FDCWD, copy->path, own_folder, (void *)config) < 0)
        return -1;
    auto_free char *from = path_join(copy->cache, "home");
    auto_close int from_fd = folder_open(user_fd, from),
                   to_fd = folder_open(AT_FDCWD, copy->home_path);
    return folder_walk(from_fd, ".", link_entry, &(struct linker){ config, from_fd, to_fd });
}

static void copy_free(struct cache_copy *copy)
{
    int cause = errno;
    (void)folder_remove(AT_FDCWD, copy->path);
    free(copy->path);
    free(copy->home_path);
    free(copy);
    errno = cause;
}

static struct cache_copy *copy_new(const struct sandbox_config *config, int user_fd,
                                   const struct kernel_cache *cache, const char *home)
{
    uint64_t start_us = clock_us();
    struct cache_copy *copy = xalloc(sizeof *copy);
    copy->path = jit_work_path(config);
    copy->home_path = xformat("%s%s", copy->path, home);
    copy->changes = cache->changes;
    memcpy(copy->cache, cache->name, sizeof copy->cache);
    if (fill(config, user_fd, copy) < 0) {
        copy_free(copy);
        return NULL;
    }
    copy->stale_at_us = clock_us() + (clock_us() - start_us) * STALE_FACTOR;
    return copy;
}

static struct cache_copy *unlist(struct cache_copies *copies, size_t place)
{
    struct cache_copy **items = copies->list.items, *copy = items[place];
    memmove(items + place, items + place + 1, (--copies->list.count - place) * sizeof(void *));
    return copy;
}

struct cache_copy *copies_take(struct cache_copies *copies, int user_fd,
                               const struct kernel_cache *cache, const char *home, uint64_t call)
{
    struct cache_copy *copy = NULL;
    for (size_t i = 0; !copy && i < copies->list.count; i++) {
        struct cache_copy *old = copies->list.items[i];
        if (old->is_replaced || !string_is(old->cache, cache->name))
            continue;
        if (old->changes == cache->changes || (old->call == call && clock_us() < old->stale_at_us))
            copy = unlist(copies, i);
        else
            old->is_replaced = true;
    }
    if (!copy && !(copy = copy_new(copies->config, user_fd, cache, home)))
        return NULL;
    array_push(&copies->list, copy);
    copy->call = call;
    copy->users++;
    return copy;
}

void copies_release(struct cache_copies *copies, struct cache_copy *copy)
{
    if (copy)
        copy->users--;
    for (size_t i = copies->list.count, idle = 0; i--;) {
        const struct cache_copy *each = copies->list.items[i];
        if (!each->users && (each->is_replaced || ++idle > IDLE_MAX))
            copy_free(unlist(copies, i));
    }
}

void copies_retire_all(struct cache_copies *copies)
{
    array_each(copy, &copies->list)
        (*copy)->is_replaced = true;
    copies_release(copies, NULL);
}
