/* Warns if this machine has a driver installed that differs from the one that a runner will use. A
 * CI job that installs a new driver to test it would otherwise pass on the old one. */
#pragma once

#include "controller/files/find/workspace.h"
#include "proto/message.h"

/* Says nothing if the call has chosen its driver. It reads a few files' headers, and may be called
 * on the loop. */
void unused_driver_warn(const struct workspace *workspace, const char *host,
                        const Rrun__Hello *hello);
