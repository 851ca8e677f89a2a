/* The size of a test's scratch space on disk, as its init measures it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Mounts below the folder are left out. */
uint64_t scratch_usage_bytes(int dir_fd);

/* A walk is dear, so one is made only if the disk has lost as much room as the test had left, or
 * after many samples without one. */
struct scratch_watch {
    uint64_t used_bytes, disk_free_bytes; /* at the last walk */
    unsigned skipped;
};

struct scratch_watch scratch_watch_start(int dir_fd);
bool scratch_is_over(struct scratch_watch *watch, int dir_fd, uint64_t limit_bytes);
