/* The caller's stdin, stdout and stderr, used without blocking. They are shared with other
 * processes, so O_NONBLOCK must never be set on them. */
#pragma once

#include "base/memory.h"

#include <sys/types.h>

struct own_output {
    int fd;
    enum {
        OUTPUT_DIRECT,
        OUTPUT_REOPENED,
        OUTPUT_SOCKET,
        OUTPUT_POLLED
    } way;
};

struct own_output own_output_open(int fd);
/* As write(), and may fail with EAGAIN. */
ssize_t own_output_write(const struct own_output *output, const void *data, size_t size);
void own_output_close(struct own_output *output);

/* As read() on stdin, and may fail with EAGAIN. */
ssize_t own_input_read(void *data, size_t size);
/* False if stdin is /dev/null, or cannot be read. */
bool own_input_exists(void);

/* Whether stdout and stderr lead to the same place, as under 2>&1. */
bool own_outputs_are_one(void);
/* Whether that place is another program, which may check what it reads. */
bool own_outputs_share_a_pipe(void);
