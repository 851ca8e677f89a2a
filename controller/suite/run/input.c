#include "controller/suite/run/input.h"

#include "base/fd.h"

#include <stdlib.h>
#include <sys/eventfd.h>

struct fed_input {
    struct buffer unread;
    bool has_ended;
    int fd; /* an eventfd, which says that there is more, or the end */
};

struct fed_input *fed_input_new(void)
{
    struct fed_input *input = xalloc(sizeof *input);
    input->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return input;
}

static ssize_t read_some(void *context, void *data, size_t size)
{
    struct fed_input *input = context;
    size = SMALLER(size, input->unread.size);
    if (size) {
        memcpy(data, input->unread.data, size);
        buffer_consume(&input->unread, size);
    }
    /* With no descriptor to wait on, the process gets its end, and its cases get other jobs. */
    if (size || input->has_ended || input->fd < 0)
        return (ssize_t)size;
    eventfd_read(input->fd, &(eventfd_t){ 0 });
    errno = EAGAIN;
    return -1;
}

struct flow_end fed_input_source(struct fed_input *input)
{
    return (struct flow_end){ input->fd, read_some, .context = input };
}

void fed_input_add(struct fed_input *input, const void *data, size_t size)
{
    buffer_add(&input->unread, data, size);
    eventfd_write(input->fd, 1);
}

void fed_input_end(struct fed_input *input)
{
    input->has_ended = true;
    eventfd_write(input->fd, 1);
}

void fed_input_free(struct fed_input *input)
{
    if (!input)
        return;
    buffer_clear(&input->unread);
    fd_close(&input->fd);
    free(input);
}
