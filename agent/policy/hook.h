/* One of the admin's commands for a device, its check or its reset, run without waiting for it. */
#pragma once

#include "agent/devices/device.h"
#include "base/loop.h"

#include <sys/types.h>

struct hook {
    /* `failure` is NULL if the command exited with 0. */
    void (*on_done)(void *context, const char *failure);
    void *context;

    pid_t pid; /* 0 unless it runs */
    int output_fd;
    uint64_t timeout_ms;
    struct buffer tail;
    struct watch output, deadline;
};

/* Runs the command with /bin/sh, as the agent's user and outside any sandbox. */
int hook_start(struct hook *hook, const char *command, const struct device *device,
               const struct agent_config *config, struct error *err);
/* For every child that the agent has reaped. */
void hook_on_child(struct hook *hook, pid_t pid, int wait_status);
/* Kills it if it runs. on_done() is not called. */
void hook_cancel(struct hook *hook);
