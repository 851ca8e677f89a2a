/* The size of a test's scratch space on disk, as its init measures it. */
#pragma once

#include <stdint.h>

/* Mounts below the folder are left out. */
uint64_t scratch_usage_bytes(int dir_fd);
