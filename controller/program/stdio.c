#include "controller/program/stdio.h"

#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_ready(int fd, short event)
{
    if (poll(&(struct pollfd){ .fd = fd, .events = event }, 1, 0) > 0)
        return true;
    errno = EAGAIN;
    return false;
}

struct own_output own_output_open(int fd)
{
    struct stat info;
    if (fstat(fd, &info) < 0 || (!S_ISFIFO(info.st_mode) && !S_ISSOCK(info.st_mode) && !isatty(fd)))
        return (struct own_output){ fd, OUTPUT_DIRECT };
    if (S_ISSOCK(info.st_mode))
        return (struct own_output){ fd, OUTPUT_SOCKET };
    /* Opening a pipe anew gives flags of our own. That fails if the pipe is another user's. */
    auto_free char *path = xformat("/proc/self/fd/%d", fd);
    int own_fd = S_ISFIFO(info.st_mode) ? open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    return own_fd >= 0 ? (struct own_output){ own_fd, OUTPUT_REOPENED }
                       : (struct own_output){ fd, OUTPUT_POLLED };
}

ssize_t own_output_write(const struct own_output *output, const void *data, size_t size)
{
    if (output->way == OUTPUT_SOCKET)
        return send(output->fd, data, size, MSG_DONTWAIT);
    if (output->way == OUTPUT_POLLED)
        return is_ready(output->fd, POLLOUT) ? write(output->fd, data, SMALLER(size, PIPE_BUF))
                                             : -1;
    return write(output->fd, data, size);
}

void own_output_close(struct own_output *output)
{
    if (output->way == OUTPUT_REOPENED)
        fd_close(&output->fd);
}

ssize_t own_input_read(void *data, size_t size)
{
    return is_ready(STDIN_FILENO, POLLIN) ? read(STDIN_FILENO, data, size) : -1;
}

bool own_input_exists(void)
{
    struct stat info, null;
    if (fstat(STDIN_FILENO, &info) < 0 || S_ISDIR(info.st_mode) ||
        (fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) == O_WRONLY)
        return false;
    return !S_ISCHR(info.st_mode) || stat("/dev/null", &null) < 0 || null.st_rdev != info.st_rdev;
}

bool own_outputs_are_one(void)
{
    struct stat out, errors;
    return fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &errors) == 0 &&
           out.st_dev == errors.st_dev && out.st_ino == errors.st_ino;
}

/* lit collects a pipeline's output in files as well as in pipes, so only a terminal is safe. */
bool own_outputs_share_a_pipe(void)
{
    return own_outputs_are_one() && !isatty(STDOUT_FILENO);
}
