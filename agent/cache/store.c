/* objects/HEX-MODE-MTIME is an object, and objects/HEX a link that reads "-MODE-MTIME" for the
 * newest one with that content. Agents share the folder without locks: objects appear by rename,
 * and one that is evicted under an agent's hands is fetched again.
 *
 * senders-1/ has a link for each large file and each user who sent it. Its name is the digest of
 * both, and it reads the file's HEX. */
#include "agent/cache/store.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"
#include "base/path.h"
#include "base/resident.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/queue.h>
#include <time.h>
#include <unistd.h>

enum {
    BLOCK_BYTES = 4096,
    COUNT_EVERY_MS = 100,
    /* Linux writes a page out within a minute, unless the disk is far behind. */
    UNSYNCED_MAX_S = 600
};

/* An object that some thread is making from another. */
struct object_copy {
    struct object_name name;
    LIST_ENTRY(object_copy) in_store;
};

struct store {
    int objects_fd, total_fd, work_fd;
    char *senders_path;
    uid_t uid;
    gid_t gid;
    _Atomic uint64_t limit_bytes, last_temporary;
    /* What this agent has added, and how much of that is in the total on disk, as of when. */
    _Atomic uint64_t added_bytes, counted_bytes, counted_ms;
    /* By a digest's first two bytes. An object that shares them only stays a little longer. */
    atomic_uint spared[1 << 16];

    pthread_mutex_t lock; /* for writing the total, and for `copies`; the loop never takes it */
    pthread_cond_t copy_ended;
    LIST_HEAD(, object_copy) copies;
};

struct object entry_object(const Rrun__Entry *entry)
{
    return (struct object){ digest_from_bytes(entry->digest), entry->size, entry->mtime_ns,
                            entry->mode & 0777 };
}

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

/* The total becomes `*recounted_bytes`, or else grows by what is not yet in it. Either way it then
 * covers this agent's additions up to `added_bytes`. */
static void write_total(struct store *store, const uint64_t *recounted_bytes, uint64_t added_bytes)
{
    store->counted_ms = clock_ms();
    pthread_mutex_lock(&store->lock);
    (void)flock(store->total_fd, LOCK_EX);
    uint64_t bytes =
        recounted_bytes ? *recounted_bytes : read_total(store) + added_bytes - store->counted_bytes;
    if (pwrite(store->total_fd, &bytes, sizeof bytes, 0) < 0)
        errno = 0; /* the next trim counts afresh */
    store->counted_bytes = added_bytes;
    (void)flock(store->total_fd, LOCK_UN);
    pthread_mutex_unlock(&store->lock);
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
    store_trim(store, 100);
}

struct store *store_open(const struct store_settings *settings, struct error *err)
{
    auto_free char *objects = path_join(settings->state_dir, "objects"),
                   *total = path_join(settings->state_dir, "objects-size");
    auto_close int objects_fd =
        folder_make(AT_FDCWD, objects, 0700) < 0 ? -1 : folder_open(AT_FDCWD, objects);
    int total_fd = objects_fd < 0 ? -1 : open(total, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (total_fd < 0) {
        error_format(err, errno, "cannot open the cache in %s", settings->state_dir);
        return NULL;
    }
    struct store *store = xalloc(sizeof *store);
    store->objects_fd = fd_take(&objects_fd);
    store->total_fd = total_fd;
    store->work_fd = settings->work_fd;
    store->senders_path = path_join(settings->state_dir, "senders-1");
    store->uid = settings->uid;
    store->gid = settings->gid;
    store->limit_bytes = settings->limit_bytes;
    pthread_mutex_init(&store->lock, NULL);
    pthread_cond_init(&store->copy_ended, NULL);
    drop_unsynced(store);
    return store;
}

void store_close(struct store *store)
{
    if (!store)
        return;
    if (store->added_bytes != store->counted_bytes)
        write_total(store, NULL, store->added_bytes);
    fd_close(&store->objects_fd);
    fd_close(&store->total_fd);
    free(store->senders_path);
    free(store);
}

void store_set_limit(struct store *store, uint64_t limit_bytes)
{
    store->limit_bytes = limit_bytes;
}

int store_hand_to_tests(const struct store *store, int dir_fd, const char *name)
{
    return fchownat(dir_fd, name, store->uid, store->gid, AT_SYMLINK_NOFOLLOW);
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

static struct temporary_name name_temporary(struct store *store)
{
    struct temporary_name name;
    snprintf(name.text, sizeof name.text, "incoming-%" PRIu64, ++store->last_temporary);
    return name;
}

static int begin_if_new(struct store *store, struct incoming *incoming, struct error *err)
{
    loop_expect_off("writing to the cache");
    if (incoming->fd >= 0)
        return 0;
    incoming->name = name_temporary(store);
    hasher_start(&incoming->hasher);
    incoming->fd =
        openat(store->work_fd, incoming->name.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return incoming->fd < 0 ? error_set(err, errno, "cannot write to the runner's cache") : 0;
}

int store_write(struct store *store, struct incoming *incoming, const void *data, size_t size,
                struct error *err)
{
    if (begin_if_new(store, incoming, err) < 0)
        return -1;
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

/* An old alias is replaced by rename, so that another thread never finds the content missing. */
static void set_alias(struct store *store, const struct object *object)
{
    struct object_name name = object_name(object);
    struct digest_hex alias = digest_to_hex(&object->digest);
    /* A short target fits in the inode, and so costs no block. */
    const char *suffix = name.text + strlen(alias.text);
    if (symlinkat(suffix, store->objects_fd, alias.text) == 0)
        return;
    struct temporary_name fresh = name_temporary(store);
    if (symlinkat(suffix, store->work_fd, fresh.text) == 0 &&
        renameat(store->work_fd, fresh.text, store->objects_fd, alias.text) < 0)
        unlinkat(store->work_fd, fresh.text, 0);
}

static int publish(struct store *store, struct incoming *incoming, const struct object *object,
                   struct error *err)
{
    struct object_name name = object_name(object);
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
    store->added_bytes += charge_for(object->size);
    if (clock_ms() - store->counted_ms >= COUNT_EVERY_MS)
        write_total(store, NULL, store->added_bytes);
    set_alias(store, object);
    return 0;
}

int store_commit(struct store *store, struct incoming *incoming, const struct object *object,
                 struct error *err)
{
    if (begin_if_new(store, incoming, err) < 0)
        return -1;
    struct digest received = hasher_finish(&incoming->hasher);
    if (incoming->size == object->size && digest_equal(&received, &object->digest))
        return publish(store, incoming, object, err);
    store_abandon(store, incoming);
    return STORE_MISMATCH;
}

/* Opens the newest object with that content if it is intact, or gives -1. */
static int open_content(const struct store *store, const struct digest *digest, uint64_t size)
{
    struct digest_hex alias = digest_to_hex(digest);
    auto_free char *suffix = file_read_link(store->objects_fd, alias.text);
    const char *mtime = suffix ? strrchr(suffix, '-') : NULL;
    if (!mtime)
        return -1;
    auto_free char *name = xformat("%s%s", alias.text, suffix);
    struct object twin = { .size = size, .mtime_ns = (int64_t)strtoull(mtime + 1, NULL, 16) };
    auto_close int twin_fd = openat(store->objects_fd, name, O_RDONLY | O_CLOEXEC);
    return twin_fd >= 0 && object_is_intact(&twin, twin_fd, "") ? fd_take(&twin_fd) : -1;
}

static char *sender_link_of(const struct store *store, const char *user,
                            const struct digest *digest)
{
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_add_field(&hasher, user);
    hasher_add(&hasher, digest, sizeof *digest);
    struct digest both = hasher_finish(&hasher);
    return path_join(store->senders_path, digest_to_hex(&both).text);
}

void store_note_sender(struct store *store, const char *user, const struct digest *digest)
{
    auto_free char *path = sender_link_of(store, user, digest);
    if (folder_make(AT_FDCWD, store->senders_path, 0700) < 0 ||
        symlink(digest_to_hex(digest).text, path) < 0)
        errno = 0; /* it is there already, or else the next version comes whole */
}

int store_open_sent(struct store *store, const char *user, const struct digest *digest,
                    uint64_t size)
{
    auto_free char *path = sender_link_of(store, user, digest);
    struct stat link;
    return lstat(path, &link) < 0 ? -1 : open_content(store, digest, size);
}

/* Makes the object from one with the same content but another mode or mtime. */
static int copy_from_twin(struct store *store, const struct object *object, struct error *err)
{
    auto_close int twin_fd = open_content(store, &object->digest, object->size);
    if (twin_fd < 0)
        return STORE_MISSING;
    resident_prepare_for(object->size);
    struct incoming copy = INCOMING_INIT;
    if (begin_if_new(store, &copy, err) < 0)
        return -1;
    if (fd_copy(twin_fd, copy.fd) == 0)
        return publish(store, &copy, object, err);
    error_format(err, errno, "cannot write to the runner's cache");
    store_abandon(store, &copy);
    return -1;
}

bool store_has_content(const struct store *store, const struct digest *digest)
{
    struct stat alias;
    return fstatat(store->objects_fd, digest_to_hex(digest).text, &alias, AT_SYMLINK_NOFOLLOW) == 0;
}

int store_try_link(struct store *store, const struct object *object, int dir_fd, const char *name,
                   struct error *err)
{
    struct object_name source = object_name(object);
    if (object_is_intact(object, store->objects_fd, source.text)) {
        if (linkat(store->objects_fd, source.text, dir_fd, name, 0) == 0)
            return 0;
        if (errno != ENOENT && errno != EMLINK)
            return error_set(err, errno, "cannot link %s from the runner's cache", name);
    }
    return store_has_content(store, &object->digest) ? STORE_NEEDS_COPY : STORE_MISSING;
}

static bool is_being_copied(const struct store *store, const struct object_name *name)
{
    const struct object_copy *copy;
    LIST_FOREACH(copy, &store->copies, in_store)
        if (string_is(copy->name.text, name->text))
            return true;
    return false;
}

/* Threads that need the same copy wait for the first one's, so that a large file is copied once. */
int store_link(struct store *store, const struct object *object, int dir_fd, const char *name,
               struct error *err)
{
    loop_expect_off("linking what may need a copy");
    int result = store_try_link(store, object, dir_fd, name, err);
    if (result != STORE_NEEDS_COPY)
        return result;
    struct object_copy copy = { object_name(object) };
    pthread_mutex_lock(&store->lock);
    while (is_being_copied(store, &copy.name))
        pthread_cond_wait(&store->copy_ended, &store->lock);
    LIST_INSERT_HEAD(&store->copies, &copy, in_store);
    pthread_mutex_unlock(&store->lock);

    store_spare(store, &object->digest, true);
    result = store_try_link(store, object, dir_fd, name, err);
    if (result == STORE_NEEDS_COPY && (result = copy_from_twin(store, object, err)) == 0)
        result = store_try_link(store, object, dir_fd, name, err);
    store_spare(store, &object->digest, false);

    pthread_mutex_lock(&store->lock);
    LIST_REMOVE(&copy, in_store);
    pthread_cond_broadcast(&store->copy_ended);
    pthread_mutex_unlock(&store->lock);
    return result == STORE_NEEDS_COPY ? STORE_MISSING : result;
}

int store_open_object(struct store *store, const struct object *object)
{
    struct temporary_name name = name_temporary(store);
    struct error ignored;
    if (store_link(store, object, store->work_fd, name.text, &ignored) != 0)
        return -1;
    int fd = openat(store->work_fd, name.text, O_RDONLY | O_CLOEXEC);
    unlinkat(store->work_fd, name.text, 0);
    return fd;
}

void store_spare(struct store *store, const struct digest *digest, bool is_spared)
{
    store->spared[digest->bytes[0] << 8 | digest->bytes[1]] += is_spared ? 1 : -1U;
}

bool store_is_over_limit(const struct store *store)
{
    loop_expect_off("reading the cache's size");
    uint64_t counted_bytes = store->counted_bytes;
    return read_total(store) + store->added_bytes - counted_bytes > store->limit_bytes;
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

static bool evict(struct store *store, const char *name)
{
    auto_free char *first_bytes = xstrndup(name, 4);
    if (store->spared[(uint16_t)strtoul(first_bytes, NULL, 16)])
        return false;
    auto_free char *alias = xstrndup(name, strcspn(name, "-")),
                   *target = file_read_link(store->objects_fd, alias);
    if (string_is(target, name + strlen(alias)))
        unlinkat(store->objects_fd, alias, 0);
    unlinkat(store->objects_fd, name, 0);
    return true;
}

static void forget_senders_of_evicted(const struct store *store)
{
    auto_close int senders_fd = folder_open(AT_FDCWD, store->senders_path);
    auto_strings struct strings names = { 0 };
    (void)folder_list(senders_fd, ".", &names);
    array_each(name, &names) {
        auto_free char *alias = file_read_link(senders_fd, *name);
        if (!alias || faccessat(store->objects_fd, alias, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
            unlinkat(senders_fd, *name, 0);
    }
}

void store_trim(struct store *store, unsigned percent)
{
    loop_expect_off("evicting from the cache");
    uint64_t target_bytes = store->limit_bytes / 100 * percent, added_bytes = store->added_bytes;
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
    for (size_t i = 0; i < victims.count && total > target_bytes; i++)
        if (evict(store, victims.items[i].name))
            total -= victims.items[i].charge;
    free(victims.items);
    forget_senders_of_evicted(store);
    write_total(store, &total, added_bytes);
}
