/* An init's life while its test runs: signals, held calls, sampled limits and the clean-up. */
#pragma once

#include "sandbox/confine/confinement.h"
#include "sandbox/crash/tracer.h"
#include "sandbox/leftovers.h"
#include "sandbox/opens.h"
#include "sandbox/paths/paths.h"
#include "sandbox/sandbox.h"
#include "sandbox/scratch.h"

struct supervisor {
    const struct sandbox_spec *spec;
    int channel_fd, calls_fd, scratch_fd;
    int children_fd;     /* a signalfd for SIGCHLD */
    int memory_limit_fd; /* of the cgroup, or -1 */
    bool scratch_on_disk, disk_was_full;
    pid_t test_pid;
    uint64_t started_us;
    bool test_ended, test_failed, timed_out;
    bool killing;
    bool cut_short; /* killed by the agent or for a limit, so no crash report is needed */
    uint64_t next_sample_ms, next_leftovers_ms, next_kill_ms;
    struct confinement confinement; /* what the test's own process loads, if it has any holds */
    struct paths *paths;            /* NULL unless they are followed */
    struct scratch_watch scratch_watch;
    struct leftovers leftovers;
    struct opens opens;
    struct tracer tracer;
    bool untraced, described;
    struct strings denied;
};

/* Returns once every process of the test is gone. */
void supervise(struct supervisor *supervisor);
