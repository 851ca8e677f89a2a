/* Closes what Landlock leaves open: sockets, other processes, IPC, terminals and open files. The
 * filter holds the calls that reach those, and the init judges each here. */
#pragma once

#include "sandbox/confine/ipc.h"
#include "sandbox/confine/sockets.h"
#include "sandbox/crash/detour.h"

struct guard {
    const struct sandbox_config *config; /* NULL at the other levels */
    const struct sandbox_spec *spec;
    struct sockets sockets;
    struct ipc_objects ipc;
    struct strings refusals; /* those that were reported */
};

/* Adds to `code` the start of a filter, which holds the calls for this guard. */
void guard_open(struct guard *guard, const struct sandbox_config *config,
                const struct sandbox_spec *spec, struct buffer *code);
/* Gives false for a call that is not the guard's to answer. */
bool guard_answer(struct guard *guard, struct detours *detours, int listener_fd, int channel_fd,
                  const struct held_call *call);
/* For when all of the test's processes are gone. */
void guard_close(struct guard *guard);
