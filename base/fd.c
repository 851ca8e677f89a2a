#include "base/fd.h"

#include "base/clock.h"
#include "base/loop_guard.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    CHUNK_BYTES = 32 * 1024
};

void fd_close(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

int fd_take(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

int fd_write_all(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, (const char *)data + done, size - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno == EAGAIN)
            (void)poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, -1);
        else if (errno != EINTR)
            return -1;
    }
    return 0;
}

int fd_read_all(int fd, size_t max_bytes, struct buffer *out)
{
    /* Most files are tiny, so the buffer grows by what was read and not by a whole chunk. */
    for (char chunk[CHUNK_BYTES];;) {
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof chunk));
        buffer_add(out, chunk, got > 0 ? (size_t)got : 0);
        if (got <= 0)
            return (int)got;
        if (out->size > max_bytes) {
            errno = EFBIG;
            return -1;
        }
    }
}

bool fd_read_until(int fd, uint64_t deadline_ms, size_t max_bytes, struct buffer *out)
{
    loop_expect_off("waiting for output");
    for (uint64_t now; (now = clock_ms()) < deadline_ms && out->size < max_bytes;) {
        if (poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1,
                 (int)SMALLER(deadline_ms - now, INT32_MAX)) <= 0)
            continue;
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, buffer_reserve(out, CHUNK_BYTES), CHUNK_BYTES));
        if (got <= 0)
            return got == 0;
        buffer_commit(out, (size_t)got);
    }
    return false;
}

int fd_copy(int from_fd, int to_fd)
{
    loop_expect_off("copying a file");
    while (copy_file_range(from_fd, NULL, to_fd, NULL, (size_t)1 << 30, 0) > 0)
        continue;
    /* copy_file_range() declines some pairs of file systems, so read and write whatever is left. */
    for (;;) {
        char chunk[CHUNK_BYTES];
        ssize_t got = TEMP_FAILURE_RETRY(read(from_fd, chunk, sizeof chunk));
        if (got <= 0)
            return (int)got;
        if (fd_write_all(to_fd, chunk, (size_t)got) < 0)
            return -1;
    }
}

int fd_set_nonblocking(int fd)
{
    return ioctl(fd, FIONBIO, &(int){ 1 });
}

int fd_from_memory(const char *name, const void *data, size_t size)
{
    auto_close int fd = memfd_create(name, MFD_CLOEXEC);
    if (fd < 0 || fd_write_all(fd, data, size) < 0 || lseek(fd, 0, SEEK_SET) < 0)
        return -1;
    return fd_take(&fd);
}

union passed_fds {
    char space[CMSG_SPACE(sizeof(int) * FD_PASS_MAX)];
    struct cmsghdr header;
};

/* A datagram starts with one byte whose bits say which entries carry a descriptor. */
int fd_send(int socket_fd, const void *data, size_t size, const int *fds, size_t fd_count)
{
    union passed_fds control = { 0 };
    uint8_t present = 0;
    size_t sent = 0;
    for (size_t i = 0; i < fd_count; i++) {
        if (fds[i] < 0)
            continue;
        present |= (uint8_t)(1U << i);
        memcpy(control.space + CMSG_LEN(sizeof(int) * sent++), &fds[i], sizeof(int));
    }
    struct iovec parts[] = { { &present, 1 }, { (void *)data, size } };
    struct msghdr message = { .msg_iov = parts, .msg_iovlen = 2 };
    if (sent) {
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(sizeof(int) * sent);
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(sizeof(int) * sent);
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket_fd, &message, MSG_NOSIGNAL)) < 0 ? -1 : 0;
}

ssize_t fd_receive(int socket_fd, void *data, size_t size, int *fds, size_t fd_count)
{
    union passed_fds control = { 0 };
    uint8_t present = 0;
    struct iovec parts[] = { { &present, 1 }, { data, size } };
    struct msghdr message = { .msg_iov = parts,
                              .msg_iovlen = 2,
                              .msg_control = &control,
                              .msg_controllen = CMSG_LEN(sizeof(int) * fd_count) };
    for (size_t i = 0; i < fd_count; i++)
        fds[i] = -1;
    ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket_fd, &message, MSG_CMSG_CLOEXEC));
    if (got <= 0)
        return got;

    size_t next = 0;
    for (size_t i = 0; i < fd_count; i++)
        if ((present & (1U << i)) && CMSG_LEN(sizeof(int) * (next + 1)) <= control.header.cmsg_len)
            memcpy(&fds[i], control.space + CMSG_LEN(sizeof(int) * next++), sizeof(int));
    if (message.msg_flags & MSG_CTRUNC) {
        for (size_t i = 0; i < fd_count; i++)
            fd_close(&fds[i]);
        errno = EMFILE;
        return -1;
    }
    return got - 1;
}

static void close_span(unsigned first, unsigned last)
{
    if (first > last || close_range(first, last, 0) == 0)
        return;
    /* close_range() is missing before Linux 5.9, and a container's filter may deny it. */
    for (long fd = first, limit = SMALLER(sysconf(_SC_OPEN_MAX), 65536); fd <= last && fd < limit;
         fd++)
        close((int)fd);
}

void fd_close_others(const int *keep, size_t keep_count)
{
    for (unsigned first = STDERR_FILENO + 1;;) {
        unsigned next_kept = ~0U;
        for (size_t i = 0; i < keep_count; i++)
            if (keep[i] >= (int)first)
                next_kept = SMALLER(next_kept, (unsigned)keep[i]);
        close_span(first, next_kept - 1);
        if (next_kept == ~0U)
            return;
        first = next_kept + 1;
    }
}

void fd_fill_standard(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            _exit(125);
}

void fd_raise_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &limit);
    }
}
