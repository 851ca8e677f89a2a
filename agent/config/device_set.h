/* Some of a runner's devices, by their places in its list. */
#pragma once

#include "base/memory.h"

enum {
    DEVICES_MAX = 64
};

/* One bit for each device. */
typedef uint64_t device_set;

static inline bool device_set_has(device_set set, size_t index)
{
    return set >> index & 1;
}

static inline device_set device_set_of(size_t index)
{
    return index < DEVICES_MAX ? (device_set)1 << index : 0;
}
