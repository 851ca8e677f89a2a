/* The file is a sparse hash table of fixed size, which any number of processes read and write
 * without locks. A slot proves itself by its checksum, so a torn or foreign one is only a miss.
 * The format's version is part of the file's name. */
#include "controller/files/find/digests.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"
#include "base/path.h"
#include "base/resident.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/queue.h>
#include <time.h>
#include <unistd.h>

#define TABLE_NAME "digests-1"
#define SECOND_NS 1000000000LL
/* Images built to be reproducible give every file one made-up time from long ago. */
#define OLDEST_TRUE_TIME_NS (946684800LL * SECOND_NS)

enum {
    BUCKETS = 65536,
    BUCKET_SLOTS = 4,
    KNOWN_MAX = 32768,
    CLOCK_TICK_NS = 10000000
};

struct digest_slot {
    uint64_t path_hash;
    uint8_t key[16];
    struct digest digest;
    uint64_t check;
};

struct bucket {
    off_t offset;
    struct digest_slot slots[BUCKET_SLOTS];
};

struct known_digest {
    struct digest_slot slot;
    UT_hash_handle hh;
};

/* A file that some thread is hashing. */
struct hashing {
    struct digest_slot slot;
    LIST_ENTRY(hashing) in_digests;
};

struct digests {
    const char *folder;
    const atomic_bool *stop;
    pthread_mutex_t lock; /* for all that follows */
    pthread_cond_t has_hashed;
    int fd;
    bool opened, distrusted;
    struct known_digest *known; /* this call's own, which need not be old enough to keep */
    struct arena arena;
    LIST_HEAD(, hashing) hashings;
};

static uint64_t short_hash(const void *data, size_t size)
{
    uint64_t hash;
    struct digest digest = digest_of(data, size);
    memcpy(&hash, digest.bytes, sizeof hash);
    return hash;
}

static uint64_t check_of(const struct digest_slot *slot)
{
    return short_hash(slot, offsetof(struct digest_slot, check));
}

static struct digest_slot slot_for(const char *path, const struct stamp *stamp)
{
    struct digest_slot slot = { .path_hash = short_hash(path, strlen(path)) };
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_add(&hasher, &slot.path_hash, sizeof slot.path_hash);
    hasher_add(&hasher, stamp, sizeof *stamp);
    struct digest key = hasher_finish(&hasher);
    memcpy(slot.key, key.bytes, sizeof slot.key);
    return slot;
}

/* Without the file, digests last only for this call. */
static int table_fd(struct digests *digests)
{
    pthread_mutex_lock(&digests->lock);
    if (!digests->opened) {
        auto_free char *path = path_join(digests->folder, TABLE_NAME);
        (void)folder_make(AT_FDCWD, digests->folder, 0700);
        digests->fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        digests->opened = true;
    }
    pthread_mutex_unlock(&digests->lock);
    return digests->fd;
}

static void read_bucket(struct digests *digests, uint64_t path_hash, struct bucket *ret)
{
    *ret = (struct bucket){ (off_t)(path_hash % BUCKETS * sizeof ret->slots) };
    if (pread(table_fd(digests), ret->slots, sizeof ret->slots, ret->offset) < 0)
        errno = 0; /* all of its slots are misses */
}

static void forget_known(struct digests *digests)
{
    HASH_CLEAR(hh, digests->known);
    arena_clear(&digests->arena);
}

static void add_known(struct digests *digests, const struct digest_slot *slot)
{
    pthread_mutex_lock(&digests->lock);
    if (HASH_COUNT(digests->known) >= KNOWN_MAX)
        forget_known(digests);
    struct known_digest *known = arena_new(&digests->arena, struct known_digest, 1);
    known->slot = *slot;
    HASH_ADD(hh, digests->known, slot.key, sizeof slot->key, known);
    pthread_mutex_unlock(&digests->lock);
}

static void add_to_table(struct digests *digests, const struct bucket *bucket,
                         struct digest_slot *slot)
{
    size_t place = 0;
    while (place < BUCKET_SLOTS && bucket->slots[place].check &&
           bucket->slots[place].path_hash != slot->path_hash)
        place++;
    if (place == BUCKET_SLOTS)
        place = slot->key[0] % BUCKET_SLOTS;
    slot->check = check_of(slot);
    if (pwrite(digests->fd, slot, sizeof *slot, bucket->offset + (off_t)(place * sizeof *slot)) < 0)
        errno = 0; /* the next call reads the file again */
}

struct digests *digests_new(const char *folder, const atomic_bool *stop)
{
    struct digests *digests = xalloc(sizeof *digests);
    *digests = (struct digests){ .folder = folder,
                                 .stop = stop,
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .has_hashed = PTHREAD_COND_INITIALIZER,
                                 .fd = -1 };
    return digests;
}

void digests_distrust(struct digests *digests)
{
    pthread_mutex_lock(&digests->lock);
    forget_known(digests);
    digests->distrusted = true;
    pthread_mutex_unlock(&digests->lock);
}

void digests_free(struct digests *digests)
{
    forget_known(digests);
    fd_close(&digests->fd);
    free(digests);
}

/* After a miss, `ret_bucket` is where the digest belongs. */
static bool find(struct digests *digests, const struct digest_slot *wanted,
                 struct bucket *ret_bucket, struct digest *ret)
{
    loop_expect_off("looking a digest up");
    struct known_digest *known;
    pthread_mutex_lock(&digests->lock);
    HASH_FIND(hh, digests->known, wanted->key, sizeof wanted->key, known);
    if (known)
        *ret = known->slot.digest;
    bool distrusted = digests->distrusted;
    pthread_mutex_unlock(&digests->lock);
    if (known)
        return true;
    read_bucket(digests, wanted->path_hash, ret_bucket);
    for (size_t i = 0; i < BUCKET_SLOTS && !distrusted; i++) {
        const struct digest_slot *slot = &ret_bucket->slots[i];
        if (memcmp(slot->key, wanted->key, sizeof wanted->key) == 0 &&
            slot->check == check_of(slot)) {
            *ret = slot->digest;
            return true;
        }
    }
    return false;
}

bool digests_find(struct digests *digests, const char *path, const struct stamp *stamp,
                  struct digest *ret)
{
    struct digest_slot wanted = slot_for(path, stamp);
    return find(digests, &wanted, &(struct bucket){ 0 }, ret);
}

/* Whether the next write is sure to change the ctime. Within one tick of the file system's clock
 * it might not, and some file systems tick only every two seconds. */
static bool is_settled(int64_t ctime_ns)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    int64_t tick_ns = ctime_ns % SECOND_NS ? CLOCK_TICK_NS : 2 * SECOND_NS;
    return ctime_ns > OLDEST_TRUE_TIME_NS && ctime_ns < file_time_ns(now) - tick_ns;
}

static bool is_unchanged(int fd, const struct stamp *before)
{
    struct stat info;
    if (fstat(fd, &info) < 0)
        return false;
    struct stamp now = stamp_of(&info);
    return memcmp(&now, before, sizeof now) == 0;
}

/* Lowers the stamp's size if the file turns out shorter. Gives an errno value. */
static int hash_file(struct digests *digests, int fd, struct stamp *stamp,
                     const struct bucket *bucket, struct digest_slot *slot)
{
    resident_prepare_for(stamp->size);
    bool settled = is_settled(stamp->ctime_ns);
    struct hasher hasher;
    hasher_start(&hasher);
    char chunk[64 * 1024];
    uint64_t size = 0;
    for (ssize_t got = 1; got && size < stamp->size; size += (size_t)got) {
        if (*digests->stop)
            return ECANCELED;
        got = TEMP_FAILURE_RETRY(read(fd, chunk, SMALLER(sizeof chunk, stamp->size - size)));
        if (got < 0)
            return errno;
        hasher_add(&hasher, chunk, (size_t)got);
    }
    slot->digest = hasher_finish(&hasher);
    if (size == stamp->size && is_unchanged(fd, stamp)) {
        add_known(digests, slot);
        if (settled)
            add_to_table(digests, bucket, slot);
    }
    stamp->size = size;
    return 0;
}

static bool is_being_hashed(const struct digests *digests, const struct digest_slot *slot)
{
    const struct hashing *other;
    LIST_FOREACH(other, &digests->hashings, in_digests)
        if (memcmp(other->slot.key, slot->key, sizeof slot->key) == 0)
            return true;
    return false;
}

/* Threads take turns at one file, so a library that many tests need at once is read only once. */
int digests_read(struct digests *digests, const char *path, int fd, struct stamp *ret_stamp,
                 struct digest *ret)
{
    struct stat info;
    if (fstat(fd, &info) < 0)
        return -1;
    *ret_stamp = stamp_of(&info);
    struct hashing hashing = { .slot = slot_for(path, ret_stamp) };
    struct digest_slot *slot = &hashing.slot;
    pthread_mutex_lock(&digests->lock);
    while (is_being_hashed(digests, slot))
        pthread_cond_wait(&digests->has_hashed, &digests->lock);
    LIST_INSERT_HEAD(&digests->hashings, &hashing, in_digests);
    pthread_mutex_unlock(&digests->lock);

    struct bucket bucket;
    int code = find(digests, slot, &bucket, &slot->digest)
                   ? 0
                   : hash_file(digests, fd, ret_stamp, &bucket, slot);

    pthread_mutex_lock(&digests->lock);
    LIST_REMOVE(&hashing, in_digests);
    pthread_cond_broadcast(&digests->has_hashed);
    pthread_mutex_unlock(&digests->lock);
    *ret = slot->digest;
    errno = code;
    return code ? -1 : 0;
}
