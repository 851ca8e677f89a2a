#include "controller/dispatch/cores.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/work.h"
#include "proto/flow.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    CORES_PER_CALL_MAX = 20,
    /* Beside the memory, a core has registers and a list of mappings. */
    CORE_NOTES_MAX_BYTES = 64 * 1024 * 1024
};

struct core_file {
    struct receiver *receiver;
    char *path;
    int error;
    bool is_one_too_many, is_whole;
    uint64_t size_bytes; /* that the worker was given */

    /* While `is_busy`, the worker owns the other three. */
    bool is_busy;
    int fd, write_error;
    struct buffer piece;

    /* From core_file_end() on. */
    Rrun__Core *announced;
    struct strings *notes;
    struct arena *arena;
    loop_callback *on_ended;
    void *context;
};

/* These two are for all cores of the call. */
static unsigned cores_of_call;
static struct workers *writer;

static void close_file(void *context)
{
    struct core_file *file = context;
    if (file->fd < 0)
        return;
    if (close(file->fd) < 0 && !file->error)
        file->error = errno;
    file->is_whole =
        file->announced && !file->error && file->size_bytes == file->announced->size_bytes;
    if (!file->is_whole)
        unlink(file->path);
}

static void conclude(struct core_file *file)
{
    if (file->announced && file->is_whole)
        file->announced->path = bytes_copy(file->arena, file->path);
    else if (file->is_one_too_many)
        strings_format(file->notes, "no core file: one call keeps only %d", CORES_PER_CALL_MAX);
    else if (file->announced)
        strings_format(file->notes, "no core file: cannot write %s: %s", file->path,
                       strerror(file->error ? file->error : EIO));
    receiver_free(file->receiver);
    buffer_clear(&file->piece);
    free(file->path);
    free(file);
}

static void on_closed(void *context)
{
    struct core_file ended = *(struct core_file *)context;
    conclude(context);
    ended.on_ended(ended.context);
}

static void write_piece(void *context)
{
    struct core_file *file = context;
    loop_expect_off("writing a core file");
    if (file->fd < 0)
        file->fd = open(file->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file->fd < 0 || fd_write_all(file->fd, file->piece.data, file->piece.size) < 0)
        file->write_error = errno;
    buffer_consume(&file->piece, file->piece.size);
}

static void on_piece_written(void *context)
{
    struct core_file *file = context;
    file->is_busy = false;
    if (!file->error)
        file->error = file->write_error;
    receiver_wake(file->receiver);
    if (file->on_ended && !file->is_busy)
        work_submit(writer, close_file, on_closed, file);
}

/* What arrives while a piece is written waits in the receiver, which holds the sender back. */
static ssize_t store(void *context, const void *data, size_t size)
{
    struct core_file *file = context;
    file->is_one_too_many = !file->size_bytes && cores_of_call++ >= CORES_PER_CALL_MAX;
    if (file->is_one_too_many || file->size_bytes + size > CORE_MAX_BYTES + CORE_NOTES_MAX_BYTES)
        file->error = EFBIG;
    if (file->error || file->is_busy) {
        errno = file->error ? file->error : EAGAIN;
        return -1;
    }
    buffer_add(&file->piece, data, size);
    file->size_bytes += size;
    file->is_busy = true;
    if (!writer)
        writer = workers_new(1);
    work_submit(writer, write_piece, on_piece_written, file);
    return (ssize_t)size;
}

/* store() has noted any error, and the Exit tells whether the stream was whole. */
static void on_done(void *context, int error)
{
    (void)context;
    (void)error;
}

struct core_file *core_file_new(struct runner_link *link, uint32_t job_id, const char *beside,
                                const char *job_name)
{
    struct core_file *file = xalloc(sizeof *file);
    auto_free char *folder = path_parent(beside);
    int plain = (int)strspn(job_name, "0123456789abcdef");
    *file =
        (struct core_file){ .path = xformat("%s/core.%.*s", folder, plain, job_name), .fd = -1 };
    file->receiver = receiver_new(
        &link->flows, runner_link_key(job_id, RRUN__FRAME__CORE),
        &(struct flow_end){ .fd = -1, .write = store, .done = on_done, .context = file });
    return file;
}

bool core_file_end(struct core_file *file, const Rrun__Exit *exit, struct strings *notes,
                   struct arena *arena, loop_callback *on_ended, void *context)
{
    Rrun__Core *announced = exit && exit->evidence ? exit->evidence->core : NULL;
    /* The path is one of this machine, so a runner has no say in it. */
    if (announced)
        announced->path = bytes_copy(arena, NULL);
    if (!file)
        return true;
    receiver_finish(file->receiver);
    file->announced = announced;
    file->notes = notes;
    file->arena = arena;
    file->on_ended = on_ended;
    file->context = context;
    if (!file->size_bytes) {
        conclude(file);
        return true;
    }
    if (!file->is_busy)
        work_submit(writer, close_file, on_closed, file);
    return false;
}
