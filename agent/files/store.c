/* objects/HEX-MODE-MTIME is an object, and objects/HEX a link that reads "-MODE-MTIME" for the
 * newest one with that content. Agents share the folder without locks: objects appear by rename,
 * and one that is evicted under an agent's hands is fetched again. */
#include "agent/files/store.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

enum {
    BLOCK_BYTES = 4096,
    COUNT_EVERY_MS = 100,
    /* Linux writes a page out within a minute, unless the disk is far behind. */
    UNSYNCED_MAX_S = 600
};

struct object_name object_name(const struct object *object)
{
    struct object_name name;
    snprintf(name.text, sizeof name.text, "%s-%o-%" PRIx64, digest_to_hex(&object->digest).text,
             object->mode, (uint64_t)object->mtime_ns);
    return name;
}

static uint64_t charge_for(uint64_t size)
{
    return (size / BLOCK_BYTES + 1) * BLOCK_BYTES;
}

/* The total is kept in a file, so that a starting agent need not add up the whole cache. */
static uint64_t read_total(const struct store *store)
{
    uint64_t total = 0;
    return pread(store->total_fd, &total, sizeof total, 0) == sizeof total ? total : 0;
}

static void write_total(struct store *store, uint64_t bytes, bool add)
{
    store->uncounted_bytes = 0;
    store->counted_ms = clock_ms();
    (void)flock(store->total_fd, LOCK_EX);
    bytes += add ? read_total(store) : 0;
    if (pwrite(store->total_fd, &bytes, sizeof bytes, 0) < 0)
        errno = 0; /* the next trim counts afresh */
    (void)flock(store->total_fd, LOCK_UN);
}

/* After a power cut, a file that was not yet on the disk can have the right size and mtime and the
 * wrong bytes. The total's mtime tells when objects were last added. */
static void drop_unsynced(struct store *store)
{
    struct stat total, info;
    struct timespec uptime;
    if (fstat(store->total_fd, &total) < 0 || clock_gettime(CLOCK_BOOTTIME, &uptime) < 0 ||
        total.st_mtime >= time(NULL) - uptime.tv_sec)
        return;
    auto_strings struct strings names = { 0 };
    (void)folder_list(store->objects_fd, ".", &names);
    array_each(name, &names)
        if (fstatat(store->objects_fd, *name, &info, AT_SYMLINK_NOFOLLOW) == 0 &&
            info.st_ctime >= total.st_mtime - UNSYNCED_MAX_S)
            unlinkat(store->objects_fd, *name, 0);
    store_trim(store, UINT64_MAX);
}

int store_open(struct store *store, const char *state_dir, struct error *err)
{
    auto_free char *objects = path_join(state_dir, "objects"),
                   *total = path_join(state_dir, "objects-size");
    store->objects_fd =
        folder_make(AT_FDCWD, objects, 0700) < 0 ? -1 : folder_open(AT_FDCWD, objects);
    store->total_fd = store->objects_fd < 0 ? -1 : open(total, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (store->total_fd < 0)
        return error_set(err, errno, "cannot open the cache in %s", state_dir);
    drop_unsynced(store);
    return 0;
}

void store_close(struct store *store)
{
    if (store->uncounted_bytes)
        write_total(store, store->uncounted_bytes, true);
    fd_close(&store->objects_fd);
    fd_close(&store->total_fd);
}

bool object_is_intact(const struct object *object, int dir_fd, const char *name)
{
    struct stat info;
    struct timespec mtime = file_time_from_ns(object->mtime_ns);
    return fstatat(dir_fd, name, &info, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0 &&
           S_ISREG(info.st_mode) && (uint64_t)info.st_size == object->size &&
           info.st_mtim.tv_sec == mtime.tv_sec &&
           (info.st_mtim.tv_nsec == mtime.tv_nsec || info.st_mtim.tv_nsec == 0);
}

int store_begin(struct store *store, struct incoming *ret, struct error *err)
{
    *ret = (struct incoming){ 0 };
    snprintf(ret->name.text, sizeof ret->name.text, "incoming-%" PRIu64, ++store->last_incoming);
    hasher_start(&ret->hasher);
    ret->fd = openat(store->work_fd, ret->name.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return ret->fd < 0 ? error_set(err, errno, "cannot write to the runner's cache") : 0;
}

int store_write(struct incoming *incoming, const void *data, size_t size, struct error *err)
{
    hasher_add(&incoming->hasher, data, size);
    incoming->size += size;
    return fd_write_all(incoming->fd, data, size) < 0
               ? error_set(err, errno, "cannot write to the runner's cache")
               : 0;
}

void store_abandon(struct store *store, struct incoming *incoming)
{
    if (incoming->fd >= 0)
        unlinkat(store->work_fd, incoming->name.text, 0);
    fd_close(&incoming->fd);
}

static int publish(struct store *store, struct incoming *incoming, const struct object *object,
                   struct error *err)
{
    struct object_name name = object_name(object);
    struct digest_hex alias = digest_to_hex(&object->digest);
    struct timespec mtime = file_time_from_ns(object->mtime_ns);
    if (fchown(incoming->fd, store->uid, store->gid) < 0 ||
        fchmod(incoming->fd, (object->mode & 0777) | 0400) < 0 ||
        futimens(incoming->fd, (struct timespec[]){ mtime, mtime }) < 0 ||
        renameat(store->work_fd, incoming->name.text, store->objects_fd, name.text) < 0) {
        error_format(err, errno, "cannot add a file to the runner's cache");
        store_abandon(store, incoming);
        return -1;
    }
    fd_close(&incoming->fd);
    store->uncounted_bytes += charge_for(object->size);
    if (clock_ms() - store->counted_ms >= COUNT_EVERY_MS)
        write_total(store, store->uncounted_bytes, true);
    /* A short target fits in the inode, and so costs no block. */
    const char *suffix = name.text + strlen(alias.text);
    if (symlinkat(suffix, store->objects_fd, alias.text) < 0 &&
        (unlinkat(store->objects_fd, alias.text, 0) < 0 ||
         symlinkat(suffix, store->objects_fd, alias.text) < 0))
        errno = 0; /* it would only have saved a later transfer */
    return 0;
}

int store_commit(struct store *store, struct incoming *incoming, const struct object *object,
                 struct error *err)
{
    struct digest received = hasher_finish(&incoming->hasher);
    if (incoming->size == object->size && digest_equal(&received, &object->digest))
        return publish(store, incoming, object, err);
    store_abandon(store, incoming);
    return STORE_MISMATCH;
}

/* Makes the object from one with the same content but another mode or mtime. */
static int copy_from_twin(struct store *store, const struct object *object, struct error *err)
{
    struct digest_hex alias = digest_to_hex(&object->digest);
    auto_free char *suffix = file_read_link(store->objects_fd, alias.text);
    const char *mtime = suffix ? strrchr(suffix, '-') : NULL;
    if (!mtime)
        return STORE_MISSING;
    auto_free char *name = xformat("%s%s", alias.text, suffix);
    struct object twin = { .size = object->size,
                           .mtime_ns = (int64_t)strtoull(mtime + 1, NULL, 16) };
    auto_close int twin_fd = openat(store->objects_fd, name, O_RDONLY | O_CLOEXEC);
    if (twin_fd < 0 || !object_is_intact(&twin, store->objects_fd, name))
        return STORE_MISSING;
    struct incoming copy;
    if (store_begin(store, &copy, err) < 0)
        return -1;
    if (fd_copy(twin_fd, copy.fd) == 0)
        return publish(store, &copy, object, err);
    error_format(err, errno, "cannot write to the runner's cache");
    store_abandon(store, &copy);
    return -1;
}

int store_link(struct store *store, const struct object *object, int dir_fd, const char *name,
               struct error *err)
{
    struct object_name source = object_name(object);
    if (object_is_intact(object, store->objects_fd, source.text)) {
        if (linkat(store->objects_fd, source.text, dir_fd, name, 0) == 0)
            return 0;
        if (errno != ENOENT && errno != EMLINK)
            return error_set(err, errno, "cannot link %s from the runner's cache", name);
    }
    int result = copy_from_twin(store, object, err);
    if (result != 0 || linkat(store->objects_fd, source.text, dir_fd, name, 0) == 0)
        return result;
    return errno == ENOENT ? STORE_MISSING
                           : error_set(err, errno, "cannot link %s from the runner's cache", name);
}

bool store_is_over_limit(const struct store *store)
{
    return read_total(store) + store->uncounted_bytes > store->limit_bytes;
}

struct victim {
    const char *name;
    uint64_t charge;
    int64_t used_ns;
};

static int compare_victims(const void *a, const void *b)
{
    int64_t left = ((const struct victim *)a)->used_ns, right = ((const struct victim *)b)->used_ns;
    return (left > right) - (left < right);
}

static void evict(struct store *store, const char *name)
{
    auto_free char *alias = xstrndup(name, strcspn(name, "-")),
                   *target = file_read_link(store->objects_fd, alias);
    if (string_is(target, name + strlen(alias)))
        unlinkat(store->objects_fd, alias, 0);
    unlinkat(store->objects_fd, name, 0);
}

void store_trim(struct store *store, uint64_t target_bytes)
{
    auto_strings struct strings names = { 0 };
    ARRAY(struct victim) victims = { 0 };
    uint64_t total = 0;
    (void)folder_list(store->objects_fd, ".", &names);
    array_each(name, &names) {
        struct stat info;
        if (!strchr(*name, '-') ||
            fstatat(store->objects_fd, *name, &info, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        /* Each link and unlink sets the ctime, so that is the time of last use. */
        struct victim victim = { *name, charge_for((uint64_t)info.st_size),
                                 file_time_ns(info.st_ctim) };
        total += victim.charge;
        if (info.st_nlink == 1)
            array_push(&victims, victim);
    }
    array_sort(&victims, compare_victims);
    for (size_t i = 0; i < victims.count && total > target_bytes; i++) {
        evict(store, victims.items[i].name);
        total -= victims.items[i].charge;
    }
    free(victims.items);
    write_total(store, total, false);
}
