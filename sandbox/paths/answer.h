/* The ways to end a held call. */
#pragma once

#include "sandbox/crash/tracer.h"
#include "sandbox/opens.h"
#include "sandbox/paths/files.h"

struct answerer {
    int calls_fd, channel_fd;
    struct tracer *tracer;
    const struct opens *opens;
    struct test_files *files;
    bool has_doubted, has_given_up;
};

enum served {
    SERVED,
    SERVED_LATER, /* once the agent has answered */
    SERVED_BY_KERNEL
};

/* `result` is a negative errno for a failure. -EINPROGRESS leaves the call to wait. */
enum served answer_with(const struct answerer *answerer, const struct held_call *call, long result);
/* Ends the call with a copy of the descriptor. Gives -1 if the thread cannot take one. */
int answer_with_fd(const struct answerer *answerer, const struct held_call *call, int fd,
                   bool closes_on_exec);
/* Gives the thread a copy of the descriptor, and its call still waits. Gives its number, or -1. */
int answer_lend_fd(const struct answerer *answerer, const struct held_call *call, int fd,
                   bool closes_on_exec);
/* Gives false if another process traces the thread. */
bool answer_by_detour(const struct answerer *answerer, const struct held_call *call,
                      struct detour_plan *plan);
/* Fails a call that would work bare, after which the test has no verdict on this runner. */
enum served answer_unserved(struct answerer *answerer, const struct held_call *call,
                            const char *path, const char *why);
/* Tells that some calls may have missed their files, so that a failure is no verdict. */
void answer_doubt(struct answerer *answerer, const char *why);
