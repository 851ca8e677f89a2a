#include "controller/results/store/rawlog.h"

#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define GAP_MARKER "\n[rrun: %" PRIu64 " bytes dropped here]\n"

uint64_t rawlog_head_bytes(uint64_t limit_bytes)
{
    return limit_bytes / 2;
}

static uint64_t head_bytes(const struct rawlog *log)
{
    return rawlog_head_bytes(log->limit_bytes);
}

static uint64_t ring_bytes(const struct rawlog *log)
{
    return log->limit_bytes - head_bytes(log);
}

int rawlog_open(struct rawlog *log, char *path, uint64_t limit_bytes)
{
    *log = (struct rawlog){ .tail_fd = -1, .limit_bytes = limit_bytes };
    log->path = path;
    log->fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return log->fd < 0 ? -1 : 0;
}

static int start_ring(struct rawlog *log)
{
    auto_free char *name = xformat("%s.XXXXXX", log->path);
    log->tail_fd = mkostemp(name, O_CLOEXEC);
    return log->tail_fd < 0 ? -1 : unlink(name);
}

static uint64_t ring_position(const struct rawlog *log)
{
    return (log->total_bytes - head_bytes(log)) % ring_bytes(log);
}

/* Writes as much as fits before the limit or the ring's end, and gives that size. */
static ssize_t write_part(struct rawlog *log, const char *data, size_t size)
{
    if (log->total_bytes < log->limit_bytes)
        return write(log->fd, data, SMALLER(size, log->limit_bytes - log->total_bytes));
    if (log->tail_fd < 0 && start_ring(log) < 0)
        return -1;
    uint64_t position = ring_position(log);
    return pwrite(log->tail_fd, data, SMALLER(size, ring_bytes(log) - position), (off_t)position);
}

static int write_all(struct rawlog *log, const void *data, size_t size)
{
    for (size_t done = 0; done < size && log->fd >= 0;) {
        ssize_t written = write_part(log, (const char *)data + done, size - done);
        if (written < 0 && errno != EINTR) {
            fd_close(&log->fd);
            fd_close(&log->tail_fd);
            return -1;
        }
        done += (size_t)LARGER(written, 0);
        log->total_bytes += (uint64_t)LARGER(written, 0);
    }
    return 0;
}

/* The tail pushes a gap's marker out again, unless the link is lost first. */
int rawlog_write(struct rawlog *log, const void *data, size_t size)
{
    auto_free char *marker = log->gap_bytes ? xformat(GAP_MARKER, log->gap_bytes) : NULL;
    size_t marker_size = marker ? strlen(marker) : 0;
    log->unwritten_bytes += log->gap_bytes - SMALLER(log->gap_bytes, marker_size);
    log->gap_bytes = 0;
    return write_all(log, marker, marker_size) < 0 ? -1 : write_all(log, data, size);
}

void rawlog_skip(struct rawlog *log, uint64_t size_bytes)
{
    log->gap_bytes += size_bytes;
}

static int append_tail(struct rawlog *log)
{
    auto_free char *marker = xformat(GAP_MARKER, rawlog_dropped_bytes(log));
    off_t oldest = (off_t)ring_position(log);
    /* Until the ring has gone round once, the older part of the tail is still in the log. */
    if (log->total_bytes - log->limit_bytes < ring_bytes(log) &&
        (lseek(log->fd, (off_t)head_bytes(log) + oldest, SEEK_SET) < 0 ||
         lseek(log->tail_fd, oldest, SEEK_SET) < 0 || fd_copy(log->fd, log->tail_fd) < 0))
        return -1;
    if (lseek(log->fd, (off_t)head_bytes(log), SEEK_SET) < 0 ||
        fd_write_all(log->fd, marker, strlen(marker)) < 0 ||
        lseek(log->tail_fd, oldest, SEEK_SET) < 0 || fd_copy(log->tail_fd, log->fd) < 0 ||
        ftruncate(log->tail_fd, oldest) < 0 || lseek(log->tail_fd, 0, SEEK_SET) < 0)
        return -1;
    return fd_copy(log->tail_fd, log->fd);
}

int rawlog_close(struct rawlog *log)
{
    int result = log->tail_fd >= 0 ? append_tail(log) : 0;
    fd_close(&log->fd);
    fd_close(&log->tail_fd);
    return result;
}

void rawlog_remove(struct rawlog *log)
{
    fd_close(&log->fd);
    fd_close(&log->tail_fd);
    (void)unlink(log->path);
}

uint64_t rawlog_dropped_bytes(const struct rawlog *log)
{
    return log->unwritten_bytes + log->total_bytes - SMALLER(log->total_bytes, log->limit_bytes);
}
