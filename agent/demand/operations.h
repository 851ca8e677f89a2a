/* The answers to the kernel's FUSE requests. */
#pragma once

#include "agent/demand/view.h"

/* Their user data is a `struct views`. */
extern const struct fuse_lowlevel_ops operations;
