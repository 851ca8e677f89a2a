/* The state folder. Several agents of one user may share it.
 *
 *     format       the version of this layout
 *     objects/     the file cache
 *     records/     what is kept of past jobs
 *     holds        a daemon's drains, reservations and quarantines
 *     revoked.pem  the revocation lists that controllers have brought
 *     work/NAME/   one running agent's trees and scratch space, locked while it lives */
#pragma once

#include "base/error.h"

struct state {
    char *path, *work_path;
    int work_fd;
};

/* With no `path`, it takes the user's cache folder, or a temporary one if that has no room. */
int state_open(const char *path, struct state *ret, struct error *err);
/* For a daemon, whose holds and revocations must not vanish with their folder in a power cut. */
void state_sync(const struct state *state);
/* Whether somebody has removed the folder under the running agent. */
bool state_is_lost(const struct state *state);
/* Removes the work folder, so it is not for a running loop. */
void state_close(struct state *state);
