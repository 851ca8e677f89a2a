/* Lets a test rename a folder that it was sent.
 *
 * An overlay in a user namespace refuses that with EXDEV. So before such a rename goes on, the init
 * puts a copy that lies wholly in the upper layer in the folder's place. */
#pragma once

#include "sandbox/filter.h"

/* How the copy's name starts. It has that name for as long as the folder may be half removed, so an
 * upper layer that holds one must not be written back, whatever stopped the init. */
#define RENAME_COPY_PREFIX ".rrun-renaming-"

/* If the copy cannot be made, nothing changes, and the rename fails as it would have. An error
 * means that the test's files are no longer as it left them, and it must not go on. */
int rename_prepare(const struct held_call *call, int scratch_fd, struct error *err);
