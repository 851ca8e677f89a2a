/* The command that --load keeps running beside the trials of one place. */
#pragma once

#include "controller/attempt/attempt.h"

struct load {
    struct submission submission; /* has a task from load_start() until the command has ended */
    struct attempts attempts;     /* its own, since it is no test and has no result */
    struct logbook *logbook;      /* while it runs; its written files go there */

    /* The owner sets these. */
    struct results *results;
    const char *const *words;
    /* It has begun to run, or has ended. `failure` is NULL unless it ended badly. */
    void (*on_change)(void *context, const char *failure);
    void *context;
};

void load_start(struct load *load, struct dispatch *dispatch, const struct placement *placement);

static inline bool load_is_started(const struct load *load)
{
    return load->submission.task;
}

static inline bool load_is_running(const struct load *load)
{
    return load->logbook;
}

/* Does nothing unless it is started. */
void load_stop(struct load *load);
