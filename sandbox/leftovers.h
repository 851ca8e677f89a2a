/* The processes that are still there when a test has ended. They get a moment to end by themselves:
 * a `tee` may still have the test's last output, and a server may be acting on a SIGTERM. */
#pragma once

#include "base/strings.h"

struct leftovers {
    int output_fds[2];      /* not owned; -1 for a terminal */
    struct strings outputs; /* as links in /proc name them */
    uint64_t since_ms;
};

/* `stdio` is the test's, with its terminal filled in. Any pipe of it must stay open. */
void leftovers_init(struct leftovers *leftovers, const int stdio[3], int terminal_fd);
/* Gives when to ask again, or 0 once they have had their time. The first call starts that time. */
uint64_t leftovers_await(struct leftovers *leftovers);
/* Names those that are not already on their way out. */
void leftovers_note(int channel_fd);
