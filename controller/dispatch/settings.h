/* What a call says about where its tasks run, and how they are handed out. */
#pragma once

#include "base/strings.h"

/* Borrows its lists. */
struct pool_settings {
    struct strings require; /* expressions whose syntax was checked */
    struct strings devices;
    int gpus;                  /* -1 if not given */
    uint64_t gpu_memory_bytes; /* 0 if not given */
    bool exclusive;
    size_t jobs; /* 0 if not given */
    uint64_t wait_for_hosts_ms;
    bool quiet, verbose;
};

/* All zero suits many tasks, where the time of the whole counts. */
struct dispatch_policy {
    /* A task is planned at once, asks each runner that fits for a turn, and goes to the first with
     * a share free. Otherwise tasks are sent ahead, and taken back if another runner runs dry. */
    bool probes;
    /* The first runner to answer is used without a moment's wait for the others. */
    bool starts_at_once;
    /* Tasks read the caller's terminal, so none is sent while a login asks a question there. */
    bool shares_terminal;
    /* A runner that is out of service or has never answered is not waited for or dialled again. One
     * whose link was lost is waited for briefly, as its agent may be restarting. */
    bool skips_absent_runners;
    /* Only --verbose tells of runners that come and go. */
    bool hides_notices;
    /* Unless 0, a task is given up after this many faults of any kind; see retry.h. */
    unsigned faults_max;
};
