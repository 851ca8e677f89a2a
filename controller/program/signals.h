/* Passes the signals that rrun gets on to its program. */
#pragma once

#include "controller/dispatch/dispatch.h"

#include <signal.h>

struct signal_relay {
    struct task *task; /* NULL once it has ended */
    bool has_terminal;
    uint64_t link_timeout_ms;
    int fd;
    sigset_t mask_before;
    struct watch readable, stop;
};

void signal_relay_start(struct signal_relay *relay);
void signal_relay_stop(struct signal_relay *relay);
