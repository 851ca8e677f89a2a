#include "controller/results/outlet.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    WAITING_MAX_BYTES = 16 * 1024 * 1024,
    PIECES_PER_TURN = 256
};

static void adopt(struct outlet *outlet, int fd, const char *name)
{
    struct stat info;
    *outlet = (struct outlet){ .name = xstrdup(name), .fd = fd };
    outlet->is_file = fstat(fd, &info) == 0 && S_ISREG(info.st_mode);
}

void outlet_open_standard(struct outlet *outlet, int fd)
{
    adopt(outlet, fd, fd == STDOUT_FILENO ? "stdout" : "stderr");
    outlet->is_standard = true;
}

int outlet_open(struct outlet *outlet, const char *path, bool append, struct error *err)
{
    if (string_is(path, "-") || string_is(path, "/dev/stdout")) {
        outlet_open_standard(outlet, STDOUT_FILENO);
        return 0;
    }
    auto_free char *parent = path_parent(path);
    (void)folder_make(AT_FDCWD, parent, 0777);
    bool is_new = access(path, F_OK) < 0;
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY | (append ? O_APPEND : 0), 0666);
    if (fd < 0)
        return error_set(err, errno, "cannot write %s", path);
    adopt(outlet, fd, path);
    outlet->is_new = is_new && !append;
    outlet->is_stale = outlet->is_file && !append;
    return 0;
}

bool outlet_is_stdout(const struct outlet *outlet)
{
    return outlet->is_standard && outlet->fd == STDOUT_FILENO;
}

static bool writes_to(const struct outlet *outlet, const struct stat *file)
{
    struct stat own;
    return outlet->is_file && fstat(outlet->fd, &own) == 0 && own.st_dev == file->st_dev &&
           own.st_ino == file->st_ino;
}

bool outlet_is_file(const struct outlet *outlet, const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && writes_to(outlet, &file);
}

bool outlet_same_place(const struct outlet *a, const struct outlet *b)
{
    struct stat file;
    if (!a->is_file || !b->is_file)
        return outlet_is_stdout(a) && outlet_is_stdout(b);
    return fstat(b->fd, &file) == 0 && writes_to(a, &file);
}

bool outlet_shares_stream(const struct outlet *outlet, int fd)
{
    struct stat own, other;
    return !outlet->is_file && fstat(outlet->fd, &own) == 0 && fstat(fd, &other) == 0 &&
           own.st_dev == other.st_dev && own.st_ino == other.st_ino;
}

void outlet_begin(struct outlet *outlet)
{
    if (outlet->is_stale && ftruncate(outlet->fd, 0) < 0)
        outlet->error = errno;
    outlet->is_stale = outlet->is_new = false;
}

static void write_out(struct outlet *outlet, struct buffer *text, size_t size)
{
    bool was_full = outlet_is_full(outlet);
    if (!outlet->error && fd_write_all(outlet->fd, text->data, size) < 0)
        outlet->error = errno;
    buffer_consume(text, outlet->error ? text->size : size);
    if (was_full && !outlet_is_full(outlet) && outlet->on_room)
        watch_soon(outlet->on_room);
}

/* A piece ends with a line if it can, so that another writer to the pipe cannot split one. */
static size_t piece_size(const struct buffer *text)
{
    if (text->size <= PIPE_BUF)
        return text->size;
    const char *end = memrchr(text->data, '\n', PIPE_BUF);
    return end ? (size_t)(end + 1 - text->data) : PIPE_BUF;
}

/* The descriptor is shared with other processes, so it cannot be made nonblocking. A pipe that
 * polls as writable takes PIPE_BUF bytes at once. */
static void write_what_fits(void *context)
{
    struct outlet *outlet = context;
    struct pollfd ready = { .fd = outlet->fd, .events = POLLOUT };
    for (int i = 0; i < PIECES_PER_TURN && outlet->waiting.size && poll(&ready, 1, 0) > 0; i++)
        write_out(outlet, &outlet->waiting, piece_size(&outlet->waiting));
    if (!outlet->waiting.size) {
        watch_stop(&outlet->writable);
        return;
    }
    if (!outlet->writable.event)
        watch_init_write(&outlet->writable, outlet->fd, write_what_fits, outlet);
    if (!watch_start(&outlet->writable))
        write_out(outlet, &outlet->waiting, outlet->waiting.size); /* as to /dev/null */
}

void outlet_take(struct outlet *outlet, struct buffer *text)
{
    if (outlet->is_file) {
        write_out(outlet, text, text->size);
        return;
    }
    if (outlet->name)
        buffer_add(&outlet->waiting, text->data, text->size);
    buffer_consume(text, text->size);
    if (outlet_is_full(outlet) && !loop_is_here())
        outlet_flush(outlet);
    else if (outlet->waiting.size && !outlet->writable.armed)
        write_what_fits(outlet);
}

bool outlet_is_full(const struct outlet *outlet)
{
    return outlet->waiting.size > WAITING_MAX_BYTES;
}

void outlet_flush(struct outlet *outlet)
{
    loop_expect_off("waiting for a reader");
    write_out(outlet, &outlet->waiting, outlet->waiting.size);
    watch_stop(&outlet->writable);
}

int outlet_close(struct outlet *outlet, struct error *err)
{
    if (!outlet->name)
        return 0;
    outlet_flush(outlet);
    watch_clear(&outlet->writable);
    if (!outlet->is_standard && close(outlet->fd) < 0 && !outlet->error)
        outlet->error = errno;
    if (outlet->is_new)
        (void)unlink(outlet->name);
    int result = outlet->error ? error_set(err, outlet->error, "cannot write %s", outlet->name) : 0;
    free(outlet->name);
    buffer_clear(&outlet->waiting);
    *outlet = (struct outlet){ 0 };
    return result;
}
