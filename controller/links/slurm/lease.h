/* An allocation of this process's own, which Slurm gets back however the process ends. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

struct lease {
    char *job;
    int hold_fd, lifeline_fd, said_fd;
};

/* Blocks until Slurm grants it. Unless `quiet`, it passes on what salloc says of a wait. */
struct lease *lease_take(const struct strings *options, bool quiet, struct error *err);
/* Waits until salloc has given it back. */
void lease_end(struct lease *lease);

/* CHILD_LEASE: becomes salloc's parent. */
int lease_guard_main(char **salloc_words);
