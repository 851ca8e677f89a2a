/* A version is the file PATH-DIGEST, where PATH is half of the path's digest. Its mtime is when it
 * was last sent. It is written as PATH-DIGEST.part, which has its full size from the start and is
 * locked meanwhile. A lock beside the folder covers making room and claiming it, so calls that run
 * at once keep to the limit together. Nothing is synced or checked, since the runner verifies what
 * it makes.
 */
#include "controller/files/serve/versions.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"
#include "base/path.h"
#include "proto/delta.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#define FOLDER_NAME "versions-1"
#define PART_SUFFIX ".part"
enum {
    PATH_DIGITS = 32,
    NAME_BYTES = PATH_DIGITS + 1 + 2 * sizeof(struct digest),
    KEPT_S = 30 * 24 * 60 * 60,
    /* If a suite's files do not all fit, each would otherwise evict the one that is needed next. */
    SAFE_S = 60 * 60,
    FREE_SPACE_DIVISOR = 4,
    COPY_STEP_BYTES = 8 * 1024 * 1024,
    /* A copy to a slow disk may hold up the end of a call by this much. */
    CLOSING_GRACE_MS = 500,
    LOCK_TRIES = 200,
    LOCK_RETRY_US = 5000
};

struct kept_version {
    const char *name;
    struct stat info;
    size_t newer_count; /* of the same path */
};

struct kept_versions {
    struct strings names;
    ARRAY(struct kept_version) list; /* the newest first */
};

struct keeping {
    const struct workspace *workspace;
    char *path, *source;
};

static int open_folder(const struct workspace *workspace, bool makes)
{
    auto_free char *folder = path_join(workspace->settings.cache_dir, FOLDER_NAME);
    if (makes)
        (void)folder_make(AT_FDCWD, folder, 0700);
    return folder_open(AT_FDCWD, folder);
}

static char *name_of(const char *path, const struct digest *digest)
{
    struct digest of_path = digest_of(path, strlen(path));
    return xformat("%.*s-%s", PATH_DIGITS, digest_to_hex(&of_path).text,
                   digest ? digest_to_hex(digest).text : "");
}

static int compare_versions(const void *a, const void *b)
{
    int64_t left = file_time_ns(((const struct kept_version *)a)->info.st_mtim),
            right = file_time_ns(((const struct kept_version *)b)->info.st_mtim);
    return (left < right) - (left > right);
}

static bool is_part(const char *name)
{
    return string_ends_with(name, PART_SUFFIX);
}

static void list_versions(int folder_fd, const char *prefix, struct kept_versions *ret)
{
    (void)folder_list(folder_fd, ".", &ret->names);
    array_each(name, &ret->names) {
        struct kept_version version = { *name };
        if (string_after(*name, prefix) &&
            fstatat(folder_fd, *name, &version.info, AT_SYMLINK_NOFOLLOW) == 0)
            array_push(&ret->list, version);
    }
    /* The names are sorted, so those of one path lie together. */
    struct kept_version *items = ret->list.items;
    for (size_t first = 0, end = 0; first < ret->list.count; first = end) {
        while (end < ret->list.count && !strncmp(items[end].name, items[first].name, PATH_DIGITS))
            end++;
        qsort(items + first, end - first, sizeof *items, compare_versions);
        for (size_t i = first, count = 0; i < end; count += !is_part(items[i++].name))
            items[i].newer_count = count;
    }
    array_sort(&ret->list, compare_versions);
}

static void kept_versions_clear(struct kept_versions *versions)
{
    strings_clear(&versions->names);
    free(versions->list.items);
}

static bool read_digest(const char *name, struct digest *ret)
{
    if (strlen(name) != NAME_BYTES)
        return false;
    for (size_t i = 0; i < sizeof ret->bytes; i++) {
        const char *digits = name + PATH_DIGITS + 1 + 2 * i;
        ret->bytes[i] = (uint8_t)strtoul((char[]){ digits[0], digits[1], 0 }, NULL, 16);
    }
    return true;
}

Rrun__Offer *versions_offer(const struct workspace *workspace, const char *path,
                            struct arena *arena)
{
    loop_expect_off("listing the versions of a file");
    auto_close int folder_fd = open_folder(workspace, false);
    auto_free char *prefix = name_of(path, NULL);
    struct kept_versions versions = { 0 };
    list_versions(folder_fd, prefix, &versions);
    Rrun__Offer *offer = arena_new(arena, Rrun__Offer, 1);
    rrun__offer__init(offer);
    offer->versions = arena_new(arena, Rrun__Version *, DELTA_OFFER_MAX);
    array_each(kept, &versions.list) {
        struct digest *digest = arena_new(arena, struct digest, 1);
        if (offer->n_versions == DELTA_OFFER_MAX || !read_digest(kept->name, digest))
            continue;
        Rrun__Version *version = arena_new(arena, Rrun__Version, 1);
        rrun__version__init(version);
        version->digest = (ProtobufCBinaryData){ sizeof *digest, digest->bytes };
        version->size = (uint64_t)kept->info.st_size;
        offer->versions[offer->n_versions++] = version;
    }
    kept_versions_clear(&versions);
    return offer;
}

int versions_open(const struct workspace *workspace, const char *path, const struct digest *digest)
{
    auto_close int folder_fd = open_folder(workspace, false);
    auto_free char *name = name_of(path, digest);
    return openat(folder_fd, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
}

static bool is_being_written(int folder_fd, const char *name)
{
    auto_close int fd = is_part(name) ? openat(folder_fd, name, O_RDWR | O_CLOEXEC) : -1;
    return fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) < 0;
}

static uint64_t limit_of(const struct workspace *workspace, int folder_fd, uint64_t total_bytes)
{
    struct statvfs disk;
    uint64_t free_bytes = fstatvfs(folder_fd, &disk) < 0 ? 0 : disk.f_bavail * disk.f_frsize;
    return SMALLER(workspace->settings.delta_cache_bytes,
                   (free_bytes + total_bytes) / FREE_SPACE_DIVISOR);
}

/* What a pass of make_room() removes, the oldest first. */
enum eviction {
    EVICT_USELESS,
    EVICT_SUPERSEDED,
    EVICT_UNUSED
};

static bool is_evicted(enum eviction pass, const struct kept_version *version, const char *new_name)
{
    size_t newer_count = version->newer_count + !strncmp(version->name, new_name, PATH_DIGITS);
    time_t age_s = time(NULL) - version->info.st_mtime;
    return pass == EVICT_USELESS
               ? is_part(version->name) || newer_count >= DELTA_OFFER_MAX || age_s > KEPT_S
           : pass == EVICT_SUPERSEDED ? newer_count > 0
                                      : age_s > SAFE_S;
}

static bool make_room(const struct workspace *workspace, int folder_fd, const char *new_name,
                      uint64_t size)
{
    struct kept_versions versions = { 0 };
    list_versions(folder_fd, "", &versions);
    uint64_t total_bytes = 0;
    array_each(version, &versions.list)
        total_bytes += (uint64_t)version->info.st_size;
    uint64_t limit_bytes = limit_of(workspace, folder_fd, total_bytes);
    uint64_t wanted_bytes = size <= limit_bytes ? size : 0;
    for (enum eviction pass = EVICT_USELESS; pass <= EVICT_UNUSED; pass++) {
        for (size_t i = versions.list.count; i--;) {
            struct kept_version *version = &versions.list.items[i];
            bool is_due = (pass == EVICT_USELESS || total_bytes + wanted_bytes > limit_bytes) &&
                          is_evicted(pass, version, new_name);
            /* The limit may have been lowered. */
            if ((is_due || (pass == EVICT_UNUSED && total_bytes > limit_bytes)) &&
                !is_being_written(folder_fd, version->name) &&
                unlinkat(folder_fd, version->name, 0) == 0)
                total_bytes -= (uint64_t)version->info.st_size;
        }
    }
    kept_versions_clear(&versions);
    return total_bytes + size <= limit_bytes;
}

/* A call that was stopped may hold the lock for ever, and NFS locks only a file that is open for
 * writing. */
static int lock_store(const struct workspace *workspace)
{
    auto_free char *path = path_join(workspace->settings.cache_dir, FOLDER_NAME ".lock");
    auto_close int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    for (int tries = 0; flock(fd, LOCK_EX | LOCK_NB) < 0; tries++) {
        if (errno != EWOULDBLOCK || tries == LOCK_TRIES)
            return -1;
        usleep(LOCK_RETRY_US);
    }
    return fd_take(&fd);
}

/* Gives the locked part, or -1 if the version is there, on its way or without room. */
static int claim(const struct workspace *workspace, int folder_fd, const char *name,
                 const char *part_name, uint64_t size)
{
    auto_close int lock_fd = lock_store(workspace), fd = -1;
    if (lock_fd < 0 || utimensat(folder_fd, name, NULL, 0) == 0 ||
        is_being_written(folder_fd, part_name) || !make_room(workspace, folder_fd, name, size) ||
        (fd = openat(folder_fd, part_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
        return -1;
    if (flock(fd, LOCK_EX) == 0 && ftruncate(fd, (off_t)size) == 0)
        return fd_take(&fd);
    unlinkat(folder_fd, part_name, 0);
    return -1;
}

/* Where files can share blocks, the copy costs neither time nor space. */
static bool copy(const struct workspace *workspace, int from_fd, int to_fd, uint64_t size)
{
    if (ioctl(to_fd, FICLONE, from_fd) == 0)
        return true;
    uint64_t open_ms = clock_ms();
    for (off_t offset = 0; (uint64_t)offset < size;) {
        open_ms = workspace->is_closing ? open_ms : clock_ms();
        if (clock_ms() - open_ms > CLOSING_GRACE_MS ||
            sendfile(to_fd, from_fd, &offset, SMALLER(size - (uint64_t)offset, COPY_STEP_BYTES)) <=
                0)
            return false;
    }
    return true;
}

static void run_keeping(void *context)
{
    loop_expect_off("keeping a version of a file");
    const struct keeping *keeping = context;
    const struct workspace *workspace = keeping->workspace;
    struct stat info;
    struct stamp stamp;
    struct digest digest;
    auto_close int from_fd = fence_open_file(keeping->source, &info);
    if (from_fd < 0 ||
        digests_read(workspace->digests, keeping->source, from_fd, &stamp, &digest) < 0)
        return;
    auto_close int folder_fd = open_folder(workspace, true);
    auto_free char *name = name_of(keeping->path, &digest),
                   *part_name = xformat("%s" PART_SUFFIX, name);
    auto_close int fd = claim(workspace, folder_fd, name, part_name, stamp.size);
    if (fd < 0)
        return;
    bool is_whole = copy(workspace, from_fd, fd, stamp.size) && fstat(from_fd, &info) == 0;
    struct stamp after = stamp_of(&info);
    if (!is_whole || memcmp(&after, &stamp, sizeof stamp) != 0 ||
        renameat(folder_fd, part_name, folder_fd, name) < 0)
        unlinkat(folder_fd, part_name, 0);
}

static void keeping_free(void *context)
{
    struct keeping *keeping = context;
    free(keeping->path);
    free(keeping->source);
    free(keeping);
}

void versions_keep(const struct workspace *workspace, const char *path, const char *source)
{
    struct keeping *keeping = xalloc(sizeof *keeping);
    *keeping = (struct keeping){ workspace, xstrdup(path), xstrdup(source) };
    work_submit(workspace->hashers, run_keeping, keeping_free, keeping);
}
