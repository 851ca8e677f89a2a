/* Keeps the agents of one host off each other's device, where no daemon decides for them all.
 *
 * The holder has an flock on the device's lock path. One who waits has a read lock of fcntl's kind
 * on it, which is independent of that and tells the holder to give way between two tests. */
#pragma once

#include "base/memory.h"

enum {
    LOCK_RETRY_MS = 25 /* flock cannot be waited for in an event loop */
};

struct device_lock {
    int fd; /* -1 to begin with */
    bool held;
    uint64_t held_since_ms, shy_until_ms;
};

/* Gives false, and shows that it waits, if another agent has it. With no path, or one that cannot
 * be locked at all, there is nobody to exclude. */
bool device_lock_take(struct device_lock *lock, const char *path);
/* Whether another agent waits, and this one has had its turn. */
bool device_lock_is_overdue(const struct device_lock *lock);
/* Lets go if another agent waits, and leaves that one time to take it. */
void device_lock_give_way(struct device_lock *lock);
/* Stops holding it, or waiting for it. */
void device_lock_drop(struct device_lock *lock);
