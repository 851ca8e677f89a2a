#include "agent/jit/copies.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    IDLE_MAX = 16,
    /* While tests add to a large cache and all of its copies are in use, a new copy for each test
     * would take longer than the tests. So after making one, none is made for this many times as
     * long as that took. Meanwhile tests get a copy that lacks the latest kernels. */
    PAUSE_FACTOR = 20,
    LARGE_FILES = 256
};

struct linker {
    const struct sandbox_config *config;
    int from_fd, to_fd;
};

/* With its parents, and owned by the tests' user. */
static int make_folder(const struct sandbox_config *config, int dir_fd, const char *path)
{
    if (mkdirat(dir_fd, path, 0755) == 0)
        return fchownat(dir_fd, path, config->uid, config->gid, 0);
    if (errno != ENOENT)
        return errno == EEXIST ? 0 : -1;
    auto_free char *parent = path_parent(path);
    return strlen(parent) >= strlen(path) || make_folder(config, dir_fd, parent) < 0
               ? -1
               : make_folder(config, dir_fd, path);
}

static int link_entry(void *context, const char *path, const struct stat *info)
{
    const struct linker *linker = context;
    if (!S_ISDIR(info->st_mode))
        return linkat(linker->from_fd, path, linker->to_fd, path, 0);
    return make_folder(linker->config, linker->to_fd, path) < 0 ? -1 : FOLDER_ENTER;
}

/* The log also names files that could not be added after all. */
static int link_again(const struct linker *linker, const char *path)
{
    struct stat info;
    if (fstatat(linker->from_fd, path, &info, 0) < 0 || !S_ISREG(info.st_mode))
        return 0;
    auto_free char *parent = path_parent(path);
    (void)unlinkat(linker->to_fd, path, 0);
    return make_folder(linker->config, linker->to_fd, parent) < 0
               ? -1
               : linkat(linker->from_fd, path, linker->to_fd, path, 0);
}

static int catch_up(const struct sandbox_config *config, int user_fd,
                    const struct kernel_cache *cache, struct cache_copy *copy)
{
    auto_free char *from = path_join(cache->name, "home");
    if (make_folder(config, AT_FDCWD, copy->home_path) < 0)
        return -1;
    auto_close int from_fd = folder_open(user_fd, from),
                   to_fd = folder_open(AT_FDCWD, copy->home_path);
    struct linker linker = { config, from_fd, to_fd };
    auto_strings struct strings paths = { 0 };
    if (from_fd < 0 || to_fd < 0 ||
        (copy->log_number ? jit_store_read_log(user_fd, cache, copy->log_bytes, &paths)
                          : folder_walk(from_fd, ".", link_entry, &linker)) < 0)
        return -1;
    array_each(path, &paths)
        if (link_again(&linker, *path) < 0)
            return -1;
    copy->log_number = cache->log_number;
    copy->log_bytes = cache->log_bytes;
    return 0;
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

static struct cache_copy *unlist(struct cache_copies *copies, size_t place)
{
    struct cache_copy **items = copies->list.items, *copy = items[place];
    memmove(items + place, items + place + 1, (--copies->list.count - place) * sizeof(void *));
    return copy;
}

/* The best is one that is up to date, then one that can be brought so, then one that is behind. */
static struct cache_copy *take_existing(struct cache_copies *copies,
                                        const struct kernel_cache *cache)
{
    size_t best = 0, best_rank = 0;
    bool is_pausing = false;
    array_each(each, &copies->list) {
        struct cache_copy *copy = *each;
        if (!string_is(copy->cache, cache->name))
            continue;
        copy->is_retired |= copy->log_number != cache->log_number;
        is_pausing |= clock_us() < copy->next_copy_us;
        size_t rank = copy->log_bytes == cache->log_bytes ? 3 : !copy->users ? 2 : 1;
        if (!copy->is_retired && rank >= best_rank) {
            best = (size_t)(each - copies->list.items);
            best_rank = rank;
        }
    }
    return best_rank > 1 || (best_rank && is_pausing) ? unlist(copies, best) : NULL;
}

struct cache_copy *copies_take(struct cache_copies *copies, int user_fd,
                               const struct kernel_cache *cache, const char *home)
{
    uint64_t start_us = clock_us();
    struct cache_copy *copy = take_existing(copies, cache);
    bool is_new = !copy;
    if (is_new) {
        copy = xalloc(sizeof *copy);
        copy->path = jit_work_path(copies->config);
        copy->home_path = xformat("%s%s", copy->path, home);
        snprintf(copy->cache, sizeof copy->cache, "%s", cache->name);
    }
    if ((is_new || (!copy->users && copy->log_bytes != cache->log_bytes)) &&
        catch_up(copies->config, user_fd, cache, copy) < 0) {
        copy_free(copy);
        return NULL;
    }
    if (is_new && cache->files >= LARGE_FILES)
        copy->next_copy_us = clock_us() + (clock_us() - start_us) * PAUSE_FACTOR;
    array_push(&copies->list, copy);
    copy->users++;
    return copy;
}

void copies_release(struct cache_copies *copies, struct cache_copy *copy)
{
    if (copy)
        copy->users--;
    for (size_t i = copies->list.count, idle = 0; i--;) {
        const struct cache_copy *each = copies->list.items[i];
        if (!each->users && (each->is_retired || ++idle > IDLE_MAX))
            copy_free(unlist(copies, i));
    }
}

void copies_retire_all(struct cache_copies *copies)
{
    array_each(copy, &copies->list)
        (*copy)->is_retired = true;
    copies_release(copies, NULL);
}
