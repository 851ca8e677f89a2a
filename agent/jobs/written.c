#include "agent/jobs/written.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"
#include "base/path.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    CHUNK_BYTES = 1024 * 1024
};

/* It is a worker's while a chunk is being read. */
struct written_reader {
    struct changes changes;
    size_t next;
    int folder_fd, file_fd;
    uid_t uid;
    uint64_t left_bytes; /* of the open file */
    struct buffer chunk;
    bool has_failed;
    struct error err;
};

struct written {
    struct written_reader reader;
    bool is_reading;
    struct buffer chunk; /* that is being sent */
    size_t sent_bytes;   /* of that chunk */
    struct workers *workers;
    struct sender *sender; /* NULL once the stream has ended */
    void (*done)(void *context, const struct error *err);
    void *context;
};

/* At the weaker levels, a test could have linked one of the runner's own files into its folder. */
static int open_file(struct written_reader *reader, const Rrun__Entry *entry, struct error *err)
{
    const char *path = text_of(entry->path);
    struct stat info;
    if ((entry->mode & 0400) || geteuid() == 0 ||
        fchmodat(reader->folder_fd, path_from_root(path), 0400, AT_SYMLINK_NOFOLLOW) == 0)
        reader->file_fd =
            file_open_beneath(reader->folder_fd, path_from_root(path), O_RDONLY | O_NONBLOCK, 0);
    if (reader->file_fd < 0 || fstat(reader->file_fd, &info) < 0)
        return error_set(err, errno, "cannot read %s, which the test wrote", path);
    if (!S_ISREG(info.st_mode) || info.st_uid != reader->uid)
        return error_set(err, 0, "%s is not a file that the test wrote", path);
    return 0;
}

/* An entry travels as its length, itself, and then a file's bytes. */
static int begin_entry(struct written_reader *reader, struct error *err)
{
    Rrun__Entry *entry = &reader->changes.entries.items[reader->next++];
    fd_close(&reader->file_fd);
    if (entry->size && open_file(reader, entry, err) < 0)
        return -1;
    auto_buffer struct buffer packed = { 0 };
    message_pack(&entry->base, &packed);
    uint32_t length = htonl((uint32_t)packed.size);
    buffer_add(&reader->chunk, &length, sizeof length);
    buffer_add(&reader->chunk, packed.data, packed.size);
    reader->left_bytes = entry->size;
    return 0;
}

static int read_content(struct written_reader *reader, struct error *err)
{
    size_t size = SMALLER(reader->left_bytes, CHUNK_BYTES - reader->chunk.size);
    ssize_t got = read(reader->file_fd, buffer_reserve(&reader->chunk, size), size);
    if (got <= 0)
        return error_set(err, got ? errno : EIO, "cannot read %s, which the test wrote",
                         text_of(reader->changes.entries.items[reader->next - 1].path));
    buffer_commit(&reader->chunk, (size_t)got);
    reader->left_bytes -= (size_t)got;
    return 0;
}

static bool has_more(const struct written_reader *reader)
{
    return !reader->has_failed &&
           (reader->left_bytes || reader->next < reader->changes.entries.count);
}

static void read_chunk(void *context)
{
    struct written_reader *reader = &((struct written *)context)->reader;
    loop_expect_off("reading what a test wrote");
    while (has_more(reader) && reader->chunk.size < CHUNK_BYTES)
        reader->has_failed =
            (reader->left_bytes ? read_content : begin_entry)(reader, &reader->err) < 0;
}

int written_find(const struct job_files *files, struct written **ret, struct strings *notes,
                 struct error *err)
{
    struct changes changes = { 0 };
    int result = changes_find(files, &changes, notes, err);
    *ret = NULL;
    if (result < 0 || !changes.entries.count) {
        changes_clear(&changes);
        return result;
    }
    *ret = xalloc(sizeof **ret);
    (*ret)->reader = (struct written_reader){
        .changes = changes, .folder_fd = files->written_fd, .file_fd = -1, .uid = files->uid
    };
    read_chunk(*ret);
    return 0;
}

static void on_chunk_read(void *context)
{
    struct written *written = context;
    written->is_reading = false;
    if (written->sender)
        sender_wake(written->sender);
    else
        written->done(written->context, NULL);
}

/* Takes the chunk that was read, and has the next one read into the buffer that was just sent. */
static void swap_chunks(struct written *written)
{
    struct buffer spent = written->chunk;
    buffer_consume(&spent, spent.size);
    written->chunk = written->reader.chunk;
    written->sent_bytes = 0;
    written->reader.chunk = spent;
    written->is_reading = has_more(&written->reader);
    if (written->is_reading)
        work_submit(written->workers, read_chunk, on_chunk_read, written);
}

static ssize_t take_bytes(void *context, void *data, size_t size)
{
    struct written *written = context;
    if (written->sent_bytes == written->chunk.size) {
        if (written->is_reading || written->reader.has_failed) {
            errno = written->is_reading ? EAGAIN : EIO;
            return -1;
        }
        swap_chunks(written);
    }
    size = SMALLER(size, written->chunk.size - written->sent_bytes);
    memcpy(data, buffer_text(&written->chunk) + written->sent_bytes, size);
    written->sent_bytes += size;
    return (ssize_t)size;
}

bool written_cancel(struct written *written)
{
    sender_free(written->sender);
    written->sender = NULL;
    return !written->is_reading;
}

static void on_sent(void *context, int error)
{
    struct written *written = context;
    if (written_cancel(written))
        written->done(written->context, error == EIO ? &written->reader.err : NULL);
}

void written_send(struct written *written, const struct caller *caller, uint32_t job_id,
                  void (*done)(void *context, const struct error *err), void *context)
{
    written->workers = caller->workers;
    written->done = done;
    written->context = context;
    struct flow_end source = { .fd = -1, .read = take_bytes, .done = on_sent, .context = written };
    written->sender =
        sender_new(caller->flows, caller_key(caller, job_id, RRUN__FRAME__WRITTEN), &source);
}

void written_free(struct written *written)
{
    if (!written)
        return;
    changes_clear(&written->reader.changes);
    fd_close(&written->reader.file_fd);
    buffer_clear(&written->reader.chunk);
    buffer_clear(&written->chunk);
    free(written);
}
