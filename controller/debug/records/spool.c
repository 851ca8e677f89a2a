/* Downloads a recorded job's files. They come as one stream, which the tree's sizes divide. */
#include "controller/debug/records/spool.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "controller/debug/records/question.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct download {
    const struct spool *spool;
    size_t entry;
    int fd;
    uint64_t received;
    struct hasher hasher;
};

/* A spool is locked while it is in use, so that the next call can remove one that was left. */
static int spool_make(struct spool *spool, const char *cache_dir, struct error *err)
{
    auto_free char *parent = path_join(cache_dir, "recorded");
    struct digest_hex name = random_hex(8);
    if ((spool->lock_fd = folder_make_locked(parent, name.text, 0700)) < 0)
        return error_set(err, errno, "cannot write to %s", parent);
    spool->path = path_join(parent, name.text);
    return 0;
}

void spool_remove(struct spool *spool)
{
    if (!spool->path)
        return;
    (void)folder_remove(AT_FDCWD, spool->path);
    fd_close(&spool->lock_fd);
    free(spool->path);
}

/* Gives how much of `data` belongs to the entry, and moves on once that is whole. */
static ssize_t fill_entry(struct download *download, const Rrun__Entry *entry, const char *data,
                          size_t size, struct error *err)
{
    struct digest expected = digest_from_bytes(entry->digest);
    if (download->fd < 0) {
        download->fd = openat(download->spool->lock_fd, digest_to_hex(&expected).text,
                              O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        download->received = 0;
        hasher_start(&download->hasher);
    }
    size = (size_t)SMALLER(size, entry->size - download->received);
    if (download->fd < 0 || fd_write_all(download->fd, data, size) < 0)
        return error_set(err, errno, "cannot write to %s", download->spool->path);
    hasher_add(&download->hasher, data, size);
    if ((download->received += size) == entry->size) {
        struct digest actual = hasher_finish(&download->hasher);
        if (!digest_equal(&actual, &expected))
            return error_set(err, 0, "its copy of %s is damaged", text_of(entry->path));
        fd_close(&download->fd);
        download->entry++;
    }
    return (ssize_t)size;
}

static int on_data(void *context, const Rrun__RecordReply *reply, const char *data, size_t size,
                   struct error *err)
{
    struct download *download = context;
    const Rrun__Tree *tree = reply->record->tree;
    while (download->entry < tree->n_entries) {
        const Rrun__Entry *entry = tree->entries[download->entry];
        if (entry->kind != RRUN__ENTRY__KIND__FILE || !entry->digest.len) {
            download->entry++;
            continue;
        }
        if (!size && entry->size)
            return 0;
        ssize_t used = fill_entry(download, entry, data, size, err);
        if (used < 0)
            return -1;
        data += used;
        size -= (size_t)used;
    }
    return size ? error_set(err, 0, "it sent more than the job's files") : 0;
}

int spool_download(struct spool *spool, const char *cache_dir, const struct recorded *recorded,
                   struct error *err)
{
    if (!spool->path && spool_make(spool, cache_dir, err) < 0)
        return -1;
    struct download download = { spool, .fd = -1 };
    struct question question = { RRUN__RECORD_REQUEST__INIT, on_data, &download,
                                 recorded->is_given_up };
    question.request.kind = RRUN__RECORD_REQUEST__KIND__FILES;
    question.request.job = bytes_of(recorded->job);
    auto_arena struct arena arena = { 0 };
    const Rrun__RecordReply *reply =
        question_ask(recorded->runner.list.items, &question, &arena, err);
    const Rrun__Tree *tree = reply && reply->record ? reply->record->tree : NULL;
    /* Empty files at the end come with no data. */
    int result = !reply || (tree && on_data(&download, reply, "", 0, err) < 0) ? -1 : 0;
    fd_close(&download.fd);
    if (result == 0 && (!tree || download.entry < tree->n_entries))
        return error_set(err, 0, "%s no longer has all the files of job %s", recorded->host,
                         recorded->job);
    return result;
}
