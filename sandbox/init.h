/* The parent of one test. In the full sandbox it is pid 1 of the test's namespace. */
#pragma once

#include "sandbox/channel.h"
#include "sandbox/filter.h"
#include "sandbox/view/spare.h"
#include "sandbox/view/template.h"

/* What a spawner has made ready for all of its inits. */
struct init_kit {
    enum sandbox_level level;
    struct template template;
    struct spares spares;
    char last_pid[12]; /* the next test's pid follows this one */
    int last_pid_fd;   /* sets that in the writer's namespace; -1 if the kernel chooses */
    struct sock_fprog holds, traced_holds; /* either is empty if there is none */
};

/* Waits for a test on the channel, and ends if that closes first. */
_Noreturn void init_main(struct init_kit *kit, int channel_fd, int memory_limit_fd);
/* Goes through a whole set-up with no test in it, and exits with 0 if that works. */
_Noreturn void init_rehearse(struct init_kit *kit, int channel_fd);
