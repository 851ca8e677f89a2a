/* A job's stdin, stdout and stderr: pipes or a terminal on the test's side, streams on
 * the other. */
#pragma once

#include "agent/cache/caller.h"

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
    void (*on_drained)(void *context);
    void *context;
};

void streams_init(struct job_streams *streams, const struct caller *caller, uint32_t id,
                  void (*on_drained)(void *context), void *context);
/* Makes the pipes, and gives the test's ends of them, which the caller closes. */
int streams_open(struct job_streams *streams, const Rrun__Start *start, uid_t uid, int test_fds[3],
                 struct error *err);
/* Takes `terminal_fd`, which is -1 for a job with pipes. */
void streams_start(struct job_streams *streams, int terminal_fd);
void streams_resize(const struct job_streams *streams, const Rrun__Resize *size);
uint64_t streams_input_used(const struct job_streams *streams);
/* The test has ended. Gives true if no output is left; otherwise `on_drained` follows. */
bool streams_drain(struct job_streams *streams);
void streams_close(struct job_streams *streams);
