/* The state folder. Several agents of one user may share it.
 *
 *     format       the version of this layout
 *     objects/     the file cache
 *     records/     what is kept of past jobs
 *     jit-1/       the kernel caches of --jit-cache
 *     holds        a daemon's drains, reservations and quarantines
 *     ledger       who has used and reserved a daemon's devices
 *     revoked.pem  the revocation lists that controllers have brought
 *     work/NAME/   one running agent's trees and scratch space, locked while it lives */
#pragma once

#include "base/error.h"

struct state {
    char *path, *work_path;
    int work_fd;
    char *scratch_path; /* NULL unless it has been moved */
    int scratch_fd;
    size_t places_tried;
};

/* With no `path`, it takes the user's cache folder, or a temporary one if that has no room. */
int state_open(const char *path, struct state *ret, struct error *err);
/* For a state folder that cannot hold an overlay's upper layer. Each call makes a scratch folder in
 * the next temporary folder that has room, and removes the last. Gives NULL when none is left. */
char *state_move_scratch(struct state *state);
/* For a daemon, whose holds and revocations must not vanish with their folder in a power cut. */
void state_sync(const struct state *state);
/* Whether somebody has removed the folder under the running agent. */
bool state_is_lost(const struct state *state);
/* Removes the work folder, so it is not for a running loop. */
void state_close(struct state *state);
