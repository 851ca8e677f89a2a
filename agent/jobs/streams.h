/* A job's stdin, stdout and stderr: pipes or a terminal on the test's side, streams on
 * the other. */
#pragma once

#include "agent/cache/caller.h"
#include "base/loop.h"

struct job_output {
    struct job_streams *streams;
    int fd;
    struct sender *sender;
};

struct job_streams {
    const struct caller *caller;
    uint32_t id;
    int input_fd;
    int unread_fd; /* the test's end of its input, to see what it left there */
    uint64_t input_bytes;
    int terminal_fd;
    struct receiver *input;
    struct job_output outputs[2];
    /* How long the test's output has waited for the link, and since when it does so now, or 0. */
    uint64_t held_us, held_since_us;
    loop_callback *on_drained, *on_held;
    void *context;
};

/* `on_held` comes when output begins or ceases to wait for the link. */
void streams_init(struct job_streams *streams, const struct caller *caller, uint32_t id,
                  loop_callback *on_drained, loop_callback *on_held, void *context);
/* Makes the pipes, and gives the test's ends of them, which the caller closes. */
int streams_open(struct job_streams *streams, const Rrun__Start *start, uid_t uid, int test_fds[3],
                 struct error *err);
/* Takes `terminal_fd`, which is -1 for a job with pipes. */
void streams_start(struct job_streams *streams, const Rrun__Start *start, int terminal_fd);
void streams_resize(const struct job_streams *streams, const Rrun__Resize *size);
uint64_t streams_input_used(const struct job_streams *streams);
/* Whether output has had to wait for the link past the amount for which that is excused. */
bool streams_have_flooded(const struct job_streams *streams);
/* The test has ended. Gives true if no output is left; otherwise `on_drained` follows. */
bool streams_drain(struct job_streams *streams);
void streams_close(struct job_streams *streams);
