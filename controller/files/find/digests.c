/* The file is a sparse hash table of fixed size, which any number of processes read and write
 * without locks. A slot proves itself by its checksum, so a torn or foreign one is only a miss.
 * The format's version is part of the file's name. */
#include "controller/files/find/digests.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <errno.h>
#include <fcntl.h>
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

struct slot {
    uint64_t path_hash;
    uint8_t key[16];
    struct digest digest;
    uint64_t check;
};

struct known_digest {
    struct slot slot;
    UT_hash_handle hh;
};

static uint64_t short_hash(const void *data, size_t size)
{
    uint64_t hash;
    struct digest digest = digest_of(data, size);
    memcpy(&hash, digest.bytes, sizeof hash);
    return hash;
}

static uint64_t check_of(const struct slot *slot)
{
    return short_hash(slot, offsetof(struct slot, check));
}

static struct slot slot_for(const char *path, const struct stamp *stamp)
{
    struct slot slot = { .path_hash = short_hash(path, strlen(path)) };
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
    if (!digests->opened) {
        auto_free char *path = path_join(digests->folder, TABLE_NAME);
        (void)folder_make(AT_FDCWD, digests->folder, 0700);
        digests->fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        digests->opened = true;
    }
    return digests->fd;
}

/* Gives the bucket's place in the file. */
static off_t read_bucket(struct digests *digests, uint64_t path_hash, struct slot *bucket)
{
    size_t size = BUCKET_SLOTS * sizeof *bucket;
    off_t offset = (off_t)(path_hash % BUCKETS * size);
    memset(bucket, 0, size);
    if (pread(table_fd(digests), bucket, size, offset) < 0)
        fd_close(&digests->fd);
    return offset;
}

static void forget_known(struct digests *digests)
{
    HASH_CLEAR(hh, digests->known);
    arena_clear(&digests->arena);
}

static void add_known(struct digests *digests, const struct slot *slot)
{
    if (HASH_COUNT(digests->known) >= KNOWN_MAX)
        forget_known(digests);
    struct known_digest *known = arena_new(&digests->arena, struct known_digest, 1);
    known->slot = *slot;
    HASH_ADD(hh, digests->known, slot.key, sizeof slot->key, known);
}

static void add_to_table(struct digests *digests, struct slot *slot)
{
    struct slot bucket[BUCKET_SLOTS];
    off_t offset = read_bucket(digests, slot->path_hash, bucket);
    size_t place = 0;
    while (place < BUCKET_SLOTS && bucket[place].check &&
           bucket[place].path_hash != slot->path_hash)
        place++;
    if (place == BUCKET_SLOTS)
        place = slot->key[0] % BUCKET_SLOTS;
    slot->check = check_of(slot);
    if (pwrite(digests->fd, slot, sizeof *slot, offset + (off_t)(place * sizeof *slot)) < 0)
        fd_close(&digests->fd);
}

void digests_init(struct digests *digests, const char *folder)
{
    *digests = (struct digests){ .folder = folder, .fd = -1 };
}

void digests_distrust(struct digests *digests)
{
    forget_known(digests);
    digests->distrusted = true;
}

void digests_clear(struct digests *digests)
{
    forget_known(digests);
    fd_close(&digests->fd);
}

bool digests_find(struct digests *digests, const char *path, const struct stamp *stamp,
                  struct digest *ret)
{
    struct slot wanted = slot_for(path, stamp), bucket[BUCKET_SLOTS];
    struct known_digest *known;
    HASH_FIND(hh, digests->known, wanted.key, sizeof wanted.key, known);
    if (known) {
        *ret = known->slot.digest;
        return true;
    }
    read_bucket(digests, wanted.path_hash, bucket);
    for (size_t i = 0; i < BUCKET_SLOTS && !digests->distrusted; i++) {
        if (memcmp(bucket[i].key, wanted.key, sizeof wanted.key) == 0 &&
            bucket[i].check == check_of(&bucket[i])) {
            *ret = bucket[i].digest;
            return true;
        }
    }
    return false;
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

void reading_start(struct reading *reading, int fd)
{
    struct stat info = { 0 };
    (void)fstat(fd, &info);
    *reading = (struct reading){ .fd = fd, .stamp = stamp_of(&info) };
    reading->settled = is_settled(reading->stamp.ctime_ns);
    hasher_start(&reading->hasher);
}

static void keep_if_unchanged(const struct reading *reading, struct digests *digests,
                              const char *path, const struct digest *digest)
{
    struct stat info;
    if (fstat(reading->fd, &info) < 0)
        return;
    struct stamp stamp = stamp_of(&info);
    if (memcmp(&stamp, &reading->stamp, sizeof stamp) != 0 || reading->size != stamp.size)
        return;
    struct slot slot = slot_for(path, &stamp);
    slot.digest = *digest;
    add_known(digests, &slot);
    if (reading->settled)
        add_to_table(digests, &slot);
}

int reading_step(struct reading *reading, struct digests *digests, const char *path,
                 int64_t *budget_bytes, struct digest *ret)
{
    char chunk[64 * 1024];
    while (reading->size < reading->stamp.size) {
        if (*budget_bytes <= 0)
            return 0;
        size_t most = SMALLER(sizeof chunk, reading->stamp.size - reading->size);
        ssize_t got = TEMP_FAILURE_RETRY(read(reading->fd, chunk, most));
        if (got < 0) {
            fd_close(&reading->fd);
            return -1;
        }
        if (got == 0)
            break;
        hasher_add(&reading->hasher, chunk, (size_t)got);
        reading->size += (size_t)got;
        *budget_bytes -= (int64_t)sizeof chunk;
    }
    *ret = hasher_finish(&reading->hasher);
    keep_if_unchanged(reading, digests, path, ret);
    fd_close(&reading->fd);
    return 1;
}
