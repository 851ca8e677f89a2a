/* Copies of the large files that were sent, kept between calls as the bases of later deltas. They
 * are found by the path at which a runner sees the file, so no runner is ever told of, or sent a
 * difference from, a file other than the one that it may ask for. */
#pragma once

#include "controller/files/find/workspace.h"
#include "proto/message.h"

/* Starts to copy the file at `source`, which a runner sees at `path`, on a worker. Nothing waits
 * for that, and any failure only costs a delta. */
void versions_keep(const struct workspace *workspace, const char *path, const char *source);

/* The rest is not for the loop. */

/* Those of that path, the newest first. */
Rrun__Offer *versions_offer(const struct workspace *workspace, const char *path,
                            struct arena *arena);
/* Gives -1 if it is gone. */
int versions_open(const struct workspace *workspace, const char *path, const struct digest *digest);
