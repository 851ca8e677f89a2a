/* Lets a test rename a folder that it was sent.
 *
 * An overlay in a user namespace refuses that with EXDEV. So before such a rename goes on, the init
 * puts a copy that lies wholly in the upper layer in the folder's place. */
#pragma once

#include "sandbox/filter.h"

/* If the copy cannot be made, nothing changes, and the rename fails as it would have. */
void rename_prepare(const struct held_call *call, int scratch_fd);
