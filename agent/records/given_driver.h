/* Which driver a job had: one that it opened among its files, that of --driver, or else the
 * runner's as it was then. */
#pragma once

#include "agent/devices/installed.h"
#include "agent/trees/tree.h"
#include "sandbox/sandbox.h"

struct driver_use {
    const struct tree *tree;
    uint64_t opened;           /* a bit for each of the tree's `drivers` that the test opened */
    const Rrun__Tree *fetched; /* NULL, or files on demand, of which those opened have digests */
    const struct environment *environment;
    int device; /* the place of the first that it held, or -1 */
    uint64_t started_wall_ms;
};

/* Borrows all that it is given. */
struct given_drivers *given_drivers_new(struct installed_drivers *installed, struct store *store,
                                        const struct sandbox_config *sandbox);
void given_drivers_free(struct given_drivers *drivers);

/* Adds a note to `exit` if the runner's driver changed under the test. Not for the loop. Several
 * threads may be in it at once. */
Rrun__Driver *given_driver_describe(struct given_drivers *drivers, const struct driver_use *use,
                                    Rrun__Exit *exit, struct arena *arena);
