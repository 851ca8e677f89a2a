#include "agent/jobs/streams.h"

#include "base/clock.h"
#include "base/fd.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

void streams_init(struct job_streams *streams, const struct caller *caller, uint32_t id,
                  loop_callback *on_drained, loop_callback *on_held, void *context)
{
    *streams = (struct job_streams){ .caller = caller,
                                     .id = id,
                                     .input_fd = -1,
                                     .unread_fd = -1,
                                     .terminal_fd = -1,
                                     .on_drained = on_drained,
                                     .on_held = on_held,
                                     .context = context,
                                     .outputs = { { streams, -1, NULL }, { streams, -1, NULL } } };
}

static int make_pipe(int *ours, int *theirs, bool test_reads, uid_t uid)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    *ours = ends[test_reads];
    *theirs = ends[!test_reads];
    /* A test can open /dev/stdout only if it owns the pipe. */
    return fd_set_nonblocking(*ours) < 0 ? -1 : fchown(*ours, uid, (gid_t)-1);
}

int streams_open(struct job_streams *streams, const Rrun__Start *start, uid_t uid, int test_fds[3],
                 struct error *err)
{
    if (start->terminal)
        return 0;
    if (start->has_input ? make_pipe(&streams->input_fd, &test_fds[0], true, uid) < 0
                         : (test_fds[0] = open("/dev/null", O_RDONLY | O_CLOEXEC)) < 0)
        return error_set(err, errno, "cannot make the test's input");
    if (start->has_input)
        streams->unread_fd = fcntl(test_fds[0], F_DUPFD_CLOEXEC, 3);
    /* One pipe is the only way to keep the order between the two. */
    if (make_pipe(&streams->outputs[0].fd, &test_fds[1], false, uid) < 0 ||
        (start->merge_output ? (test_fds[2] = fcntl(test_fds[1], F_DUPFD_CLOEXEC, 3)) < 0
                             : make_pipe(&streams->outputs[1].fd, &test_fds[2], false, uid) < 0))
        return error_set(err, errno, "cannot make the test's output");
    return 0;
}

static void close_input(struct job_streams *streams)
{
    receiver_free(streams->input);
    streams->input = NULL;
    fd_close(&streams->input_fd);
}

static ssize_t write_input(void *context, const void *data, size_t size)
{
    struct job_streams *streams = context;
    ssize_t written = write(streams->input_fd, data, size);
    streams->input_bytes += (uint64_t)LARGER(written, 0);
    return written;
}

/* A terminal has no end of input, only a key for it. The first press ends an unfinished line. */
static void on_input_done(void *context, int error)
{
    struct job_streams *streams = context;
    struct termios settings;
    if (!error && streams->terminal_fd >= 0 && tcgetattr(streams->terminal_fd, &settings) == 0)
        (void)fd_write_all(streams->terminal_fd,
                           (cc_t[]){ settings.c_cc[VEOF], settings.c_cc[VEOF] }, 2);
    close_input(streams);
}

static void close_output(struct job_output *output)
{
    sender_free(output->sender);
    output->sender = NULL;
    fd_close(&output->fd);
}

static bool is_drained(const struct job_streams *streams)
{
    return !streams->outputs[0].sender && !streams->outputs[1].sender;
}

/* If the reader gave up, closing the pipe gives the test the SIGPIPE that it would get locally. */
static void on_output_done(void *context, int error)
{
    (void)error;
    struct job_streams *streams = ((struct job_output *)context)->streams;
    close_output(context);
    fd_close(&streams->terminal_fd); /* closing its last descriptor hangs the terminal up */
    if (is_drained(streams))
        streams->on_drained(streams->context);
}

static void on_output_held(void *context)
{
    struct job_streams *streams = context;
    const struct job_output *outputs = streams->outputs;
    uint64_t now_us = clock_us();
    streams->held_us += streams->held_since_us ? now_us - streams->held_since_us : 0;
    streams->held_since_us =
        sender_is_held(outputs[0].sender) || sender_is_held(outputs[1].sender) ? now_us : 0;
    streams->on_held(streams->context);
}

void streams_start(struct job_streams *streams, const Rrun__Start *start, int terminal_fd)
{
    const struct caller *caller = streams->caller;
    if (terminal_fd >= 0) {
        streams->terminal_fd = terminal_fd;
        streams->input_fd = fcntl(terminal_fd, F_DUPFD_CLOEXEC, 3);
        streams->outputs[0].fd = fcntl(terminal_fd, F_DUPFD_CLOEXEC, 3);
    }
    if (streams->input_fd >= 0)
        streams->input =
            receiver_new(caller->flows, caller_key(caller, streams->id, RRUN__FRAME__STDIN),
                         &(struct flow_end){ .fd = streams->input_fd,
                                             .write = write_input,
                                             .done = on_input_done,
                                             .context = streams });
    /* A suite only stores a test's output, but it answers and times a framework's. */
    bool is_unhurried = start->in_suite && !start->has_input && !start->cases;
    for (int i = 0; i < 2; i++) {
        struct job_output *output = &streams->outputs[i];
        if (output->fd >= 0)
            output->sender = sender_new(
                caller->flows,
                caller_key(caller, streams->id, i ? RRUN__FRAME__STDERR : RRUN__FRAME__STDOUT),
                &(struct flow_end){ .fd = output->fd,
                                    .done = on_output_done,
                                    .context = output,
                                    .is_unhurried = is_unhurried });
        /* A slow reader counts against a program, as it does in a bare run, and a slow link does
         * not. A suite has no reader. Otherwise only the controller can tell the two apart. */
        if (output->sender && (start->in_suite || start->tells_of_slow_reader))
            sender_read_ahead(output->sender, on_output_held, streams);
    }
}

bool streams_have_flooded(const struct job_streams *streams)
{
    return sender_has_flooded(streams->outputs[0].sender) ||
           sender_has_flooded(streams->outputs[1].sender);
}

bool streams_drain(struct job_streams *streams)
{
    close_input(streams);
    for (int i = 0; i < 2; i++)
        if (streams->outputs[i].sender)
            sender_drain(streams->outputs[i].sender);
    return is_drained(streams);
}

void streams_close(struct job_streams *streams)
{
    close_input(streams);
    close_output(&streams->outputs[0]);
    close_output(&streams->outputs[1]);
    fd_close(&streams->unread_fd);
    fd_close(&streams->terminal_fd);
}

void streams_resize(const struct job_streams *streams, const Rrun__Resize *size)
{
    struct winsize window = { .ws_row = (uint16_t)size->rows, .ws_col = (uint16_t)size->columns };
    if (streams->terminal_fd >= 0)
        (void)ioctl(streams->terminal_fd, TIOCSWINSZ, &window);
}

uint64_t streams_input_used(const struct job_streams *streams)
{
    int unread = 0;
    if (streams->unread_fd >= 0)
        (void)ioctl(streams->unread_fd, FIONREAD, &unread);
    return streams->input_bytes - SMALLER((uint64_t)unread, streams->input_bytes);
}
