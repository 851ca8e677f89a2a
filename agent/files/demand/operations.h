/* The answers to the kernel's FUSE requests. */
#pragma once

#define FUSE_USE_VERSION 35
#include <fuse_lowlevel.h>

extern const struct fuse_lowlevel_ops operations;
