#include "agent/jobs/peaks.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/work.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A file of another layout must get another name. */
#define FILE_NAME "gpu-peaks-1"

enum {
    BUCKETS = 8192,
    BUCKET_ENTRIES = 4
};

struct peak {
    uint32_t tag, mib;
};

struct peaks {
    char *path;
    struct peak *entries; /* as in the file; NULL until first use */
    struct workers *lane; /* a write can wait long for a busy file system */
    int write_fd;         /* the lane's */
};

struct peak_write {
    struct peaks *peaks;
    size_t index;
    struct peak entry;
};

struct peaks *peaks_new(const char *state_dir)
{
    struct peaks *peaks = xalloc(sizeof *peaks);
    *peaks = (struct peaks){ path_join(state_dir, FILE_NAME), NULL, workers_new(1), -1 };
    return peaks;
}

void peaks_free(struct peaks *peaks)
{
    if (!peaks)
        return;
    workers_free(peaks->lane);
    fd_close(&peaks->write_fd);
    free(peaks->entries);
    free(peaks->path);
    free(peaks);
}

/* The command's entry, or else the one that it would replace. */
static struct peak *find(struct peaks *peaks, const struct digest *command, uint32_t *ret_tag)
{
    if (!peaks->entries) {
        size_t size = (size_t)BUCKETS * BUCKET_ENTRIES * sizeof(struct peak);
        peaks->entries = xalloc(size);
        auto_close int fd = open(peaks->path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NOATIME);
        if (fd >= 0 && read(fd, peaks->entries, size) < 0)
            errno = 0; /* then nothing is known */
    }
    uint32_t words[2];
    memcpy(words, command->bytes, sizeof words);
    *ret_tag = words[1];
    struct peak *bucket = peaks->entries + (size_t)(words[0] % BUCKETS) * BUCKET_ENTRIES;
    for (size_t i = 0; i < BUCKET_ENTRIES; i++)
        if (bucket[i].tag == *ret_tag || !bucket[i].mib)
            return &bucket[i];
    return &bucket[*ret_tag % BUCKET_ENTRIES];
}

uint64_t peaks_get(struct peaks *peaks, const struct digest *command)
{
    uint32_t tag;
    const struct peak *entry = find(peaks, command, &tag);
    return entry->tag == tag ? (uint64_t)entry->mib << 20 : 0;
}

static void write_entry(void *context)
{
    auto_free struct peak_write *change = context;
    struct peaks *peaks = change->peaks;
    if (peaks->write_fd < 0)
        peaks->write_fd = open(peaks->path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    off_t offset = (off_t)(change->index * sizeof change->entry);
    if (pwrite(peaks->write_fd, &change->entry, sizeof change->entry, offset) < 0)
        fd_close(&peaks->write_fd);
}

void peaks_put(struct peaks *peaks, const struct digest *command, uint64_t bytes)
{
    struct peak fresh = { .mib = (uint32_t)((SMALLER(bytes, PEAK_WHOLE_DEVICE) + 0xfffff) >> 20) };
    fresh.mib = LARGER(fresh.mib, 1);
    struct peak *entry = find(peaks, command, &fresh.tag);
    if (entry->tag == fresh.tag && entry->mib == fresh.mib)
        return;
    *entry = fresh;
    struct peak_write *change = xalloc(sizeof *change);
    *change = (struct peak_write){ peaks, (size_t)(entry - peaks->entries), fresh };
    work_submit(peaks->lane, write_entry, NULL, change);
}
