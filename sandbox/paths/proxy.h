/* Makes a test's call in the init. Each path becomes that of a descriptor which the init has opened
 * without following a link, so a test that swaps its files meanwhile cannot lead it elsewhere. */
#pragma once

#include "sandbox/paths/calls.h"

/* `paths` has one for each path or open file in the call. With a `dir_fd` other than AT_FDCWD,
 * which the call must take, they start there and a last link is not followed. Gives the result, or
 * a negative errno. */
long proxy_call(int calls_fd, const struct path_call *kind, const struct held_call *call,
                int dir_fd, const char *const *paths);
/* Writes to the memory of a thread that still waits for its answer. Gives 0 or an errno value. */
int proxy_write(int calls_fd, const struct held_call *call, uint64_t address, const void *data,
                size_t size);
/* Copies a string of the thread's, which `size` must hold. Gives 0 or an errno value. */
int proxy_read_text(pid_t tid, uint64_t address, char *ret, size_t size);
