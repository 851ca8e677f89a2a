#include "controller/files/return/cursor.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <unistd.h>

enum {
    TURN_BYTE = 0x7272756e, /* "rrun"; every release must lock the same one */
    PAUSE_FIRST_US = 200,
    PAUSE_MAX_US = 10000,
    WAIT_SILENTLY_MS = 10000
};

struct cursor cursor_below(const char *top)
{
    return (struct cursor){ .top = top, .top_fd = -1, .fd = -1 };
}

int cursor_enter(struct cursor *cursor, const char *folder)
{
    if (string_is(cursor->path, folder))
        return cursor->fd;
    if (cursor->top_fd < 0 && (folder_make(AT_FDCWD, cursor->top, 0777) < 0 ||
                               (cursor->top_fd = open(cursor->top, O_PATH | O_CLOEXEC)) < 0))
        return -1;
    int fd = file_open_beneath(cursor->top_fd, path_from_root(folder), O_RDONLY | O_DIRECTORY, 0);
    /* A folder that may not be listed can still be written in, but not locked or synced. */
    if (fd < 0 && errno == EACCES)
        fd = file_open_beneath(cursor->top_fd, path_from_root(folder), O_PATH | O_DIRECTORY, 0);
    if (fd < 0)
        return -1;
    fd_close(&cursor->fd);
    free(cursor->path);
    cursor->path = xstrdup(folder);
    cursor->has_turn = false;
    return cursor->fd = fd;
}

int cursor_enter_nearest(struct cursor *cursor, const char *folder)
{
    int fd = cursor_enter(cursor, folder);
    if (fd >= 0 || !folder[1] || (errno != ENOENT && errno != ENOTDIR && errno != ELOOP))
        return fd;
    auto_free char *parent = path_parent(folder);
    return cursor_enter_nearest(cursor, parent);
}

/* Gives the type of lock that the kernel answers with, or F_UNLCK where there are no locks. */
static int lock_turn(int fd, int command, short type)
{
    struct flock lock = { .l_type = type, .l_start = TURN_BYTE, .l_len = 1 };
    return fcntl(fd, command, &lock) < 0 ? F_UNLCK : lock.l_type;
}

/* A lock on the folder itself leaves no file behind, and holds between users and containers. It is
 * not flock(), which `flock FOLDER rrun ...` would hold against us for good. fcntl() gives a folder
 * only shared locks, so whoever holds one and sees no other has the turn. */
static bool try_turn(int fd)
{
    (void)lock_turn(fd, F_OFD_SETLK, F_RDLCK);
    if (lock_turn(fd, F_OFD_GETLK, F_WRLCK) == F_UNLCK)
        return true;
    (void)lock_turn(fd, F_OFD_SETLK, F_UNLCK);
    return false;
}

int cursor_take_turn(struct cursor *cursor, const struct workspace *workspace)
{
    uint64_t start_ms = clock_ms();
    for (unsigned pause_us = PAUSE_FIRST_US; !cursor->has_turn && !try_turn(cursor->fd);
         pause_us = SMALLER(2 * pause_us, PAUSE_MAX_US)) {
        if (workspace->is_closing) {
            errno = ECANCELED;
            return -1;
        }
        if (clock_ms() - start_ms > WAIT_SILENTLY_MS)
            workspace_say_once(workspace, "waiting for another call of rrun that is writing in %s",
                               cursor->path);
        /* Uneven, so that two who gave way to each other do not meet again. */
        usleep(pause_us / 2 + (unsigned)(clock_us() % pause_us));
    }
    cursor->has_turn = true;
    return 0;
}

int cursor_sync(const struct cursor *cursor)
{
    return file_sync_fd(cursor->fd) < 0 && errno != EBADF ? -1 : 0;
}

void cursor_leave(struct cursor *cursor)
{
    fd_close(&cursor->fd);
    fd_close(&cursor->top_fd);
    free(cursor->path);
    *cursor = cursor_below(cursor->top);
}
