/* An init's life while its test runs: signals, denied calls, sampled limits and the clean-up. */
#pragma once

#include "sandbox/sandbox.h"

struct supervisor {
    const struct sandbox_spec *spec;
    int channel_fd, network_fd, denials_fd, scratch_fd;
    int children_fd; /* a signalfd for SIGCHLD */
    bool in_cgroup, scratch_on_disk;
    pid_t test_pid;
    uint64_t started_us;
    bool test_ended, killing;
    struct strings denied;
};

/* Returns once every process of the test is gone. */
void supervise(struct supervisor *supervisor);
