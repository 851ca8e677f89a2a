#include "agent/jobs/peaks.h"

#include "base/fd.h"
#include "base/path.h"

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
    int fd;
    struct peak *entries; /* as in the file; NULL until first use */
};

struct peaks *peaks_new(const char *state_dir)
{
    struct peaks *peaks = xalloc(sizeof *peaks);
    *peaks = (struct peaks){ path_join(state_dir, FILE_NAME), -1 };
    return peaks;
}

void peaks_free(struct peaks *peaks)
{
    if (!peaks)
        return;
    fd_close(&peaks->fd);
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
        peaks->fd = open(peaks->path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
        if (read(peaks->fd, peaks->entries, size) < 0)
            fd_close(&peaks->fd);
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

void peaks_put(struct peaks *peaks, const struct digest *command, uint64_t bytes)
{
    struct peak fresh = { .mib = (uint32_t)((SMALLER(bytes, PEAK_WHOLE_DEVICE) + 0xfffff) >> 20) };
    fresh.mib = LARGER(fresh.mib, 1);
    struct peak *entry = find(peaks, command, &fresh.tag);
    if (entry->tag == fresh.tag && entry->mib == fresh.mib)
        return;
    *entry = fresh;
    off_t offset = (entry - peaks->entries) * (off_t)sizeof *entry;
    if (peaks->fd >= 0 && pwrite(peaks->fd, entry, sizeof *entry, offset) < 0)
        fd_close(&peaks->fd);
}
