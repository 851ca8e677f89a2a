#include "agent/devices/lock.h"

#include "base/clock.h"
#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>

enum {
    SHY_MS = 4 * LOCK_RETRY_MS,
    TURN_MS = 1000
};

static bool is_wanted(const struct device_lock *lock)
{
    struct flock rival = { .l_type = F_WRLCK };
    return fcntl(lock->fd, F_OFD_GETLK, &rival) == 0 && rival.l_type != F_UNLCK;
}

bool device_lock_take(struct device_lock *lock, const char *path)
{
    if (lock->held || !path)
        return true;
    if (lock->fd < 0 && (lock->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)) < 0)
        return errno != EMFILE && errno != ENFILE && errno != ENOMEM;
    /* The one that it gave way to has had its turn once nobody waits any more. */
    bool is_shy = clock_ms() < lock->shy_until_ms && is_wanted(lock);
    lock->held = !is_shy && (flock(lock->fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK);
    lock->held_since_ms = clock_ms();
    (void)fcntl(lock->fd, F_OFD_SETLK, &(struct flock){ .l_type = lock->held ? F_UNLCK : F_RDLCK });
    return lock->held;
}

bool device_lock_is_overdue(const struct device_lock *lock)
{
    return lock->held && clock_ms() > lock->held_since_ms + TURN_MS && is_wanted(lock);
}

void device_lock_give_way(struct device_lock *lock)
{
    if (!lock->held || !is_wanted(lock))
        return;
    device_lock_drop(lock);
    lock->shy_until_ms = clock_ms() + SHY_MS;
}

void device_lock_drop(struct device_lock *lock)
{
    fd_close(&lock->fd);
    lock->held = false;
}
