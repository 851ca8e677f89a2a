/* One stream's raw log: the exact bytes up to a limit, and past it the head and the tail. Both wait
 * on disk, so a flood costs no memory. */
#pragma once

#include "base/memory.h"

struct rawlog {
    char *path;
    int fd, tail_fd; /* the tail is a ring, in a file without a name */
    uint64_t limit_bytes, total_bytes;
    uint64_t gap_bytes;       /* skipped, and to be marked before the next write */
    uint64_t unwritten_bytes; /* of all gaps, beyond what their markers take */
};

/* These give -1 and set errno on failure. rawlog_open() takes over `path` either way. */
int rawlog_open(struct rawlog *log, char *path, uint64_t limit_bytes);
int rawlog_write(struct rawlog *log, const void *data, size_t size);
/* Counts bytes that never arrived. They lie past the head, and a whole tail should follow. */
void rawlog_skip(struct rawlog *log, uint64_t size_bytes);
/* Closes the file. If bytes were dropped, it first copies the tail into place, which is no work for
 * the loop. After either of these, `path` is the caller's to free. */
int rawlog_close(struct rawlog *log);
void rawlog_remove(struct rawlog *log);
uint64_t rawlog_head_bytes(uint64_t limit_bytes);
uint64_t rawlog_dropped_bytes(const struct rawlog *log);
