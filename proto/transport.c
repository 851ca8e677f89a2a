#include "proto/transport.h"

#include "base/fd.h"

#include <stdlib.h>
#include <unistd.h>

static ssize_t plain_read(struct transport *transport, void *data, size_t size, struct error *err)
{
    ssize_t got = TEMP_FAILURE_RETRY(read(transport->read_fd, data, size));
    if (got >= 0)
        return got;
    if (errno == ECONNRESET)
        return 0;
    return errno == EAGAIN ? TRANSPORT_AGAIN
                           : error_set(err, errno, "cannot read from the connection");
}

static ssize_t plain_write(struct transport *transport, const void *data, size_t size,
                           struct error *err)
{
    ssize_t written = TEMP_FAILURE_RETRY(write(transport->write_fd, data, size));
    if (written >= 0)
        return written;
    if (errno != EAGAIN)
        return error_set(err, errno, "cannot write to the connection");
    transport->wants_write = true;
    return TRANSPORT_AGAIN;
}

static void plain_free(struct transport *transport)
{
    if (transport->write_fd != transport->read_fd)
        fd_close(&transport->write_fd);
    fd_close(&transport->read_fd);
    free(transport);
}

struct transport *transport_from_fds(int read_fd, int write_fd)
{
    (void)fd_set_nonblocking(read_fd);
    (void)fd_set_nonblocking(write_fd);
    struct transport *transport = xalloc(sizeof *transport);
    *transport = (struct transport){ .read_fd = read_fd,
                                     .write_fd = write_fd,
                                     .read = plain_read,
                                     .write = plain_write,
                                     .free = plain_free };
    return transport;
}
