/* Keeps the records within their time and size. archive.h has the folder's layout. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define USED_SUFFIX ".used"

/* Passing jobs have a part of the size to themselves, so that they never push a failure out. */
struct record_limits {
    uint64_t failed_bytes, passed_bytes, age_ms;
};

static inline struct record_limits record_limits_split(uint64_t bytes, uint64_t age_ms)
{
    return (struct record_limits){ bytes - bytes / 16, bytes / 16, age_ms };
}

static inline uint64_t disk_charge(uint64_t size)
{
    return (size | 4095) + 1;
}

/* Pruning looks at every file, so it waits until enough was added or enough time has passed. */
void records_prune_if_due(int dir_fd, uint64_t added_bytes, bool is_forced,
                          struct record_limits limits);
