#include "controller/dispatch/cores.h"

#include "base/fd.h"
#include "base/path.h"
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
    int fd, error;
    bool is_one_too_many;
    uint64_t size_bytes;
};

static unsigned cores_of_call;

static ssize_t store(void *context, const void *data, size_t size)
{
    struct core_file *file = context;
    errno = EFBIG;
    file->is_one_too_many = file->fd < 0 && cores_of_call++ >= CORES_PER_CALL_MAX;
    if (file->is_one_too_many || file->size_bytes + size > CORE_MAX_BYTES + CORE_NOTES_MAX_BYTES)
        return -1;
    if (file->fd < 0)
        file->fd = open(file->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file->fd < 0 || fd_write_all(file->fd, data, size) < 0)
        return -1;
    file->size_bytes += size;
    return (ssize_t)size;
}

static void on_done(void *context, int error)
{
    ((struct core_file *)context)->error = error;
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

void core_file_end(struct core_file *file, const Rrun__Exit *exit, struct strings *notes,
                   struct arena *arena)
{
    Rrun__Core *core = exit && exit->evidence ? exit->evidence->core : NULL;
    bool is_whole =
        core && file && file->fd >= 0 && !file->error && file->size_bytes == core->size_bytes;
    if (core)
        core->path = bytes_copy(arena, is_whole ? file->path : NULL);
    if (!file)
        return;
    if (file->is_one_too_many)
        strings_format(notes, "no core file: one call keeps only %d", CORES_PER_CALL_MAX);
    else if (core && !is_whole)
        strings_format(notes, "no core file: cannot write %s: %s", file->path,
                       strerror(file->error ? file->error : EIO));
    if (file->fd >= 0 && !is_whole)
        unlink(file->path);
    receiver_free(file->receiver);
    fd_close(&file->fd);
    free(file->path);
    free(file);
}
