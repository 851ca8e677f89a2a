#include "agent/jit/store.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

enum {
    CACHES_MAX = 1024,
    UNUSED_MAX_S = 14 * 24 * 60 * 60,
    ABOUT_MAX_BYTES = 16 * 1024 * 1024,
    LOG_MAX_BYTES = 4 * 1024 * 1024,
    /* A cache's name is its key, its anchor, and the time of its making. */
    KEY_DIGITS = 16,
    ANCHOR_DIGITS = 8,
    /* Other agents may add as well, so each looks again after this part of the limits. */
    PRUNE_PARTS = 16
};

struct jit_store {
    char *path;
    const struct sandbox_config *config;
    _Atomic uint64_t limit_bytes;
    _Atomic int64_t room_bytes, room_count; /* until the next pruning */
    atomic_bool has_removed;
};

struct jit_store *jit_store_new(const char *state_dir, const struct sandbox_config *config)
{
    struct jit_store *store = xalloc(sizeof *store);
    store->path = path_join(state_dir, "jit-1");
    store->config = config;
    return store;
}

void jit_store_set_limit(struct jit_store *store, uint64_t limit_bytes)
{
    store->limit_bytes = limit_bytes;
    store->room_bytes = -1;
}

uint64_t jit_store_cache_max_bytes(const struct jit_store *store)
{
    return store->limit_bytes / 2;
}

void jit_store_free(struct jit_store *store)
{
    if (store)
        free(store->path);
    free(store);
}

static int lock_folder(const char *path)
{
    auto_close int fd = folder_open(AT_FDCWD, path);
    return fd < 0 || flock(fd, LOCK_EX) < 0 ? -1 : fd_take(&fd);
}

int jit_store_lock(const struct jit_store *store, const char *user, struct error *err)
{
    struct digest name = digest_of(user, strlen(user));
    auto_free char *path = xformat("%s/%.32s", store->path, digest_to_hex(&name).text);
    int fd = folder_make(AT_FDCWD, path, 0700) < 0 ? -1 : lock_folder(path);
    return fd < 0 ? error_set(err, errno, "cannot open %s", path) : fd;
}

static bool read_about(int user_fd, const char *name, struct kernel_cache *ret)
{
    auto_free char *path = path_join(name, "about");
    auto_buffer struct buffer bytes = { 0 };
    auto_arena struct arena arena = { 0 };
    const Rrun__KeptKernels *about =
        file_read(user_fd, path, ABOUT_MAX_BYTES, &bytes) < 0
            ? NULL
            : message_unpack(&rrun__kept_kernels__descriptor, bytes.data, bytes.size, &arena,
                             &(struct error){ 0 });
    if (!about || !about->log_number)
        return false;
    struct stat log = { 0 };
    (void)fstatat(user_fd, arena_format(&arena, "%s/log", name), &log, 0);
    *ret = (struct kernel_cache){ "", about->log_number, (uint64_t)log.st_size, about->bytes,
                                  about->files };
    snprintf(ret->name, sizeof ret->name, "%s", name);
    libraries_unpack(&ret->libraries, about);
    return true;
}

static int write_about(int user_fd, const struct kernel_cache *cache)
{
    auto_arena struct arena arena = { 0 };
    auto_buffer struct buffer bytes = { 0 };
    Rrun__KeptKernels about = RRUN__KEPT_KERNELS__INIT;
    about.log_number = cache->log_number;
    about.bytes = cache->bytes;
    about.files = cache->files;
    libraries_pack(&cache->libraries, &about, &arena);
    message_pack(&about.base, &bytes);
    return file_replace(arena_format(&arena, "/proc/self/fd/%d/%s/about", user_fd, cache->name),
                        bytes.data, bytes.size, 0600);
}

void jit_store_remove(struct jit_store *store, int user_fd, const char *name)
{
    /* Moved first, so that an agent which dies meanwhile leaves no part of a cache. */
    auto_free char *aside = jit_work_path(store->config);
    if (renameat(user_fd, name, AT_FDCWD, aside) == 0)
        (void)folder_remove(AT_FDCWD, aside);
    else
        (void)folder_remove(user_fd, name);
    store->has_removed = true;
}

/* Each build leaves caches that no later job can use. One library in a cache's name, its newest,
 * spares reading most of those. */
static const char *name_start(const struct jit_need *need, const struct library *anchor,
                              struct arena *arena)
{
    struct digest none = { 0 };
    return arena_format(
        arena, "%.*s%.*s", KEY_DIGITS, digest_to_hex(&need->key).text, ANCHOR_DIGITS,
        digest_to_hex(anchor && anchor->kind == LIBRARY_SENT ? &anchor->digest : &none).text);
}

static int oldest_first(const void *a, const void *b)
{
    return strcmp(*(char *const *)a + KEY_DIGITS + ANCHOR_DIGITS,
                  *(char *const *)b + KEY_DIGITS + ANCHOR_DIGITS);
}

static void list_candidates(int user_fd, const struct jit_need *need, struct strings *ret)
{
    auto_arena struct arena arena = { 0 };
    auto_strings struct strings names = { 0 };
    struct path_set starts = { 0 };
    path_set_add(&starts, name_start(need, NULL, &arena));
    library_each(library, &need->sent)
        path_set_add(&starts, name_start(need, library, &arena));
    (void)folder_list(user_fd, ".", &names);
    array_each(name, &names) {
        auto_free char *start = xstrndup(*name, KEY_DIGITS + ANCHOR_DIGITS);
        if (path_set_has(&starts, start) && (!*need->only || string_is(*name, need->only)))
            strings_add(ret, *name);
    }
    path_set_clear(&starts);
    array_sort(ret, oldest_first);
}

static int make_cache(struct jit_store *store, int user_fd, const struct jit_need *need,
                      struct kernel_cache *cache, struct error *err)
{
    auto_arena struct arena arena = { 0 };
    uint64_t now_ms = clock_wall_ms();
    *cache =
        (struct kernel_cache){ .log_number = 1, .libraries.begun_ns = (int64_t)now_ms * 1000000 };
    snprintf(cache->name, sizeof cache->name, "%s-%012" PRIx64 "%s",
             name_start(need, need->sent.by_path, &arena), now_ms, random_hex(4).text);
    library_each(library, &need->sent)
        libraries_add(&cache->libraries, library->path, library->digest, library->kind);
    store->room_count--;
    if (folder_make(user_fd, arena_format(&arena, "%s/home", cache->name), 0700) == 0 &&
        write_about(user_fd, cache) == 0)
        return 0;
    return error_set(err, errno, "cannot write to %s", store->path);
}

int jit_store_choose(struct jit_store *store, int user_fd, const struct jit_need *need,
                     const struct library_set *answers, struct library_set *unknown,
                     struct kernel_cache *ret, struct error *err)
{
    auto_strings struct strings names = { 0 };
    list_candidates(user_fd, need, &names);
    array_each(name, &names) {
        struct kernel_cache cache;
        if (!read_about(user_fd, *name, &cache))
            continue;
        if (jit_need_matches(need, &cache.libraries, answers, unknown) && !unknown->by_path) {
            auto_free char *about = path_join(*name, "about");
            (void)utimensat(user_fd, about, NULL, 0);
            *ret = cache;
            return 0;
        }
        library_set_clear(&cache.libraries);
    }
    return unknown->by_path || *need->only ? 0 : make_cache(store, user_fd, need, ret, err);
}

int jit_store_read_log(int user_fd, const struct kernel_cache *cache, uint64_t offset,
                       struct strings *paths)
{
    auto_free char *path = path_join(cache->name, "log");
    auto_close int fd = openat(user_fd, path, O_RDONLY | O_CLOEXEC);
    auto_buffer struct buffer log = { 0 };
    if (fd < 0 || lseek(fd, (off_t)offset, SEEK_SET) < 0 ||
        fd_read_all(fd, cache->log_bytes, &log) < 0)
        return -1;
    for (size_t at = 0; at < log.size; at += strlen(log.data + at) + 1)
        strings_add(paths, log.data + at);
    return 0;
}

static int add_to_log(int user_fd, struct kernel_cache *cache, const struct additions *additions)
{
    auto_buffer struct buffer paths = { 0 };
    array_each(each, &additions->list)
        buffer_add_field(&paths, each->path);
    bool is_full = cache->log_bytes > LOG_MAX_BYTES;
    cache->log_number += is_full;
    if (is_full && write_about(user_fd, cache) < 0)
        return -1;
    auto_free char *path = path_join(cache->name, "log");
    auto_close int fd = openat(
        user_fd, path, O_WRONLY | O_CREAT | O_CLOEXEC | (is_full ? O_TRUNC : O_APPEND), 0600);
    return fd < 0 ? -1 : fd_write_all(fd, paths.data, paths.size);
}

/* Fails if the cache has to go. The libraries are written first, so that no kernel is ever there
 * without those that made it. */
static int add_to(struct jit_store *store, int user_fd, struct kernel_cache *cache,
                  const struct library_set *used, struct additions *additions)
{
    size_t count = HASH_COUNT(cache->libraries.by_path);
    library_each(library, used)
        libraries_add(&cache->libraries, library->path, library->digest,
                      library->kind == LIBRARY_SENT ? LIBRARY_LOADED : library->kind);
    if (count < HASH_COUNT(cache->libraries.by_path) && write_about(user_fd, cache) < 0)
        return -1;
    if (!additions->list.count)
        return 0;
    auto_free char *home = path_join(cache->name, "home");
    auto_close int home_fd = folder_open(user_fd, home);
    if (home_fd < 0)
        return -1;
    /* Nothing tells which kernels are still in use, so a full cache goes, and fills again. */
    if (cache->bytes + additions->bytes > jit_store_cache_max_bytes(store) ||
        cache->files + additions->list.count > JIT_FILES_MAX)
        return -1;
    if (add_to_log(user_fd, cache, additions) < 0)
        return -1;
    additions_apply(additions, home_fd, &cache->bytes, &cache->files);
    store->room_bytes -= (int64_t)additions->bytes;
    return write_about(user_fd, cache);
}

void jit_store_add(struct jit_store *store, int user_fd, const char *name,
                   const struct library_set *used, struct additions *additions)
{
    struct kernel_cache cache;
    if (!read_about(user_fd, name, &cache))
        return;
    /* A test that began beside this one may have had other libraries. */
    if (!libraries_find_rival(&cache.libraries, used) &&
        add_to(store, user_fd, &cache, used, additions) < 0)
        jit_store_remove(store, user_fd, name);
    library_set_clear(&cache.libraries);
}

struct stored_cache {
    const char *user_path, *name;
    int64_t used_ns; /* 0 if it is damaged */
    uint64_t bytes;
};

struct stored_caches {
    ARRAY(struct stored_cache) list;
    struct arena arena;
};

static void list_of_user(const char *user_path, struct stored_caches *caches)
{
    auto_close int user_fd = lock_folder(user_path);
    auto_strings struct strings names = { 0 };
    (void)folder_list(user_fd, ".", &names);
    array_each(name, &names) {
        auto_free char *about = path_join(*name, "about");
        struct kernel_cache cache = { 0 };
        struct stat info = { 0 };
        if (read_about(user_fd, *name, &cache))
            (void)fstatat(user_fd, about, &info, 0);
        library_set_clear(&cache.libraries);
        array_push(&caches->list, (struct stored_cache){
                                      user_path, arena_strdup(&caches->arena, *name),
                                      file_time_ns(info.st_mtim), cache.bytes + cache.log_bytes });
    }
}

static int last_used_first(const void *a, const void *b)
{
    const struct stored_cache *left = a, *right = b;
    return (left->used_ns < right->used_ns) - (left->used_ns > right->used_ns);
}

static void prune(struct jit_store *store)
{
    struct stored_caches caches = { 0 };
    auto_strings struct strings users = { 0 };
    uint64_t limit_bytes = store->limit_bytes, step_bytes = limit_bytes / PRUNE_PARTS, bytes = 0;
    size_t step_count = CACHES_MAX / PRUNE_PARTS, count = 0;
    store->room_bytes = (int64_t)step_bytes;
    store->room_count = (int64_t)step_count;
    (void)folder_list(AT_FDCWD, store->path, &users);
    array_each(user, &users)
        list_of_user(arena_format(&caches.arena, "%s/%s", store->path, *user), &caches);
    array_sort(&caches.list, last_used_first);
    array_each(cache, &caches.list) {
        bytes += cache->bytes;
        if (bytes + step_bytes < limit_bytes && ++count + step_count <= CACHES_MAX &&
            file_time_from_ns(cache->used_ns).tv_sec + UNUSED_MAX_S > time(NULL))
            continue;
        auto_close int user_fd = lock_folder(cache->user_path);
        jit_store_remove(store, user_fd, cache->name);
    }
    free(caches.list.items);
    arena_clear(&caches.arena);
}

bool jit_store_prune(struct jit_store *store)
{
    if (store->room_bytes < 0 || store->room_count < 0)
        prune(store);
    return atomic_exchange(&store->has_removed, false);
}
