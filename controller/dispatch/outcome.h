/* What the owner of a task hears of it: where its output goes, and how it ended. */
#pragma once

#include "controller/model/site.h"
#include "proto/flow.h"

enum outcome_kind {
    OUTCOME_RAN, /* ending_of(exit) is a verdict */
    OUTCOME_NOT_FOUND,
    OUTCOME_NOT_EXECUTABLE,
    OUTCOME_PIN_CONFLICT, /* with the call's pins, or with those of every runner that fits */
    OUTCOME_NO_MATCH,     /* every host answered, and none could ever run it */
    OUTCOME_LOST,         /* no runner was left to give a verdict */
    OUTCOME_CANCELLED,
};

/* It and its strings live only as long as the handler runs; the site lives on. */
struct outcome {
    enum outcome_kind kind;
    const char *reason;          /* may have several lines; NULL only if the test simply ended */
    const struct site *site;     /* of its first device; NULL if it reached no host */
    const char *devices;         /* all that it held, between commas; "" for none */
    const char *job;             /* the runner's name for the attempt; NULL if it never ran */
    const Rrun__Exit *exit;      /* NULL if none came */
    const struct strings *notes; /* the runner's and the controller's */
    bool missed_gpu; /* it ran on a host that has none, though it would have got one on another */
};

/* What to say of `missed_gpu`, with the host's name. */
#define MISSED_GPU_FORMAT                                                                          \
    "%s has no GPU, and ran a test that would have got one on another host\n"                      \
    "to keep tests off it, pass --require gpu, or --gpus 1 if some ask for no GPU"

/* Where a running attempt's streams go. `done` may be NULL, and `fd` starts out as -1. A `write`
 * that never fails with EAGAIN needs no descriptor. An output with neither is dropped. */
struct task_streams {
    struct flow_end input, output, errors;
    const char *written_folder; /* see delivery_on_running(); it is copied */
    const char *core_beside;    /* a core file goes into this path's folder; with NULL, nowhere */
};
