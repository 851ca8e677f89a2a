/* Decides which cases share a process: by the number that --batch gives, or else by sizes.h. */
#pragma once

#include "controller/suite/run/trial.h"

enum {
    BATCH_AS_USUAL = 0, /* automatic for a framework that takes more cases, and else 1 */
    BATCH_AUTO = -1
};

struct batcher_settings {
    int64_t size;   /* a number of cases, or one of the above */
    size_t sources; /* how many have cases, times the repeats */
    bool only_lists;
};

struct batcher *batcher_new(struct trials *trials, struct batcher_settings settings);
/* Takes NULL. */
void batcher_free(struct batcher *batcher);

/* A job that lists the trial's source has begun to run, or has ended. */
void batcher_on_listing_began(struct batcher *batcher, const struct trial *trial);
void batcher_on_listing_ended(struct batcher *batcher, const struct trial *trial,
                              const struct outcome *outcome);

/* Takes prepared trials of cases of one source, in one cell and in the source's order. */
void batcher_add(struct batcher *batcher, struct trial *trial);
/* Submits what is gathered. The batcher can then take another source. */
void batcher_flush(struct batcher *batcher);
/* The cases of every listing that has ended were added and flushed, if it had any. */
void batcher_on_idle(struct batcher *batcher);
