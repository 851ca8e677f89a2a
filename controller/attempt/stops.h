/* What ends a run from outside: SIGINT, SIGTERM and --time-limit. */
#pragma once

#include "base/loop.h"

/* The caller sets the first three, and zeroes the rest. */
struct stops {
    void (*on_stop)(void *context, const char *reason); /* may come more than once */
    void *context;
    uint64_t time_limit_ms; /* 0 is none */
    struct watch interrupt, terminate, time_limit, grace;
};

/* A second after the first signal, the next one ends the process. */
void stops_start(struct stops *stops);
void stops_clear(struct stops *stops);
