/* Descriptors: ownership, whole reads and writes, and passing them between processes. */
#pragma once

#include "base/buffer.h"

#include <sys/types.h>

enum {
    FD_PASS_MAX = 8
};

/* Closes *fd if it is open and sets it to -1. Keeps errno. */
void fd_close(int *fd);
int fd_take(int *fd);
#define auto_close __attribute__((cleanup(fd_close)))

/* These return -1 and set errno on failure. */
int fd_write_all(int fd, const void *data, size_t size);
int fd_read_all(int fd, size_t max_bytes, struct buffer *out); /* EFBIG past max_bytes */
int fd_copy(int from_fd, int to_fd);
int fd_set_nonblocking(int fd);
int fd_from_memory(const char *name, const void *data, size_t size);

/* Gives whether the end came by the deadline, which is on clock_ms(), and within `max_bytes`. */
bool fd_read_until(int fd, uint64_t deadline_ms, size_t max_bytes, struct buffer *out);

/* One datagram with up to FD_PASS_MAX descriptors. Entries of -1 arrive as -1. */
int fd_send(int socket_fd, const void *data, size_t size, const int *fds, size_t fd_count);
ssize_t fd_receive(int socket_fd, void *data, size_t size, int *fds, size_t fd_count);

/* Closes every descriptor above stderr that is not in `keep`. */
void fd_close_others(const int *keep, size_t keep_count);
/* Opens /dev/null on whichever of 0, 1 and 2 is closed, so that nothing else lands there. */
void fd_fill_standard(void);
void fd_raise_limit(void);
