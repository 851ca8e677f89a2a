/* A two-way byte stream that never blocks. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

enum {
    TRANSPORT_FAILED = -1,
    TRANSPORT_AGAIN = -2
};

struct transport {
    int read_fd, write_fd;
    bool wants_write;   /* a call gave TRANSPORT_AGAIN because write_fd is full */
    bool buffers_input; /* a read may be due though read_fd is not readable */
    /* Each gives a byte count or one of the values above. A read gives 0 at the end. A write must
     * begin with all the bytes that the last one did not take. */
    ssize_t (*read)(struct transport *transport, void *data, size_t size, struct error *err);
    ssize_t (*write)(struct transport *transport, const void *data, size_t size, struct error *err);
    void (*free)(struct transport *transport);
};

/* Takes the descriptors, which may be one and the same. */
struct transport *transport_from_fds(int read_fd, int write_fd);
