#include "sandbox/cleaner.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "base/work.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum {
    NEARLY_FULL_BYTES = 1024 * 1024 * 1024, /* of free space */
    SMALL_FILES = 256,
    SMALL_BYTES = 1024 * 1024
};

/* Two queues, so that memory is not held while a slow disk works. Each keeps its order. */
struct cleaner {
    struct workers *disk, *memory;
};

struct leftover {
    int fd;
    char *folder;
};

struct cleaner *cleaner_new(void)
{
    struct cleaner *cleaner = xalloc(sizeof *cleaner);
    *cleaner = (struct cleaner){ .disk = workers_new(1), .memory = workers_new(1) };
    return cleaner;
}

void cleaner_free(struct cleaner *cleaner)
{
    workers_free(cleaner->disk);
    workers_free(cleaner->memory);
    free(cleaner);
}

static void remove_leftover(void *context)
{
    struct leftover *leftover = context;
    fd_close(&leftover->fd);
    if (leftover->folder)
        (void)folder_remove(AT_FDCWD, leftover->folder);
    free(leftover->folder);
    free(leftover);
}

static void submit(struct workers *workers, const char *folder, int fd)
{
    struct leftover *leftover = xalloc(sizeof *leftover);
    *leftover = (struct leftover){ .fd = fd, .folder = folder ? xstrdup(folder) : NULL };
    work_submit(workers, remove_leftover, NULL, leftover);
}

/* Freeing a tmpfs that holds next to nothing costs less than waking a thread for it. */
static bool is_small_tmpfs(int fd)
{
    struct statvfs space;
    return fstatvfs(fd, &space) == 0 && space.f_files - space.f_ffree <= SMALL_FILES &&
           (space.f_blocks - space.f_bfree) * space.f_frsize <= SMALL_BYTES;
}

void cleaner_discard(struct cleaner *cleaner, const char *folder, int written_fd)
{
    if (!folder && is_small_tmpfs(written_fd))
        fd_close(&written_fd);
    if (folder || written_fd >= 0)
        submit(folder ? cleaner->disk : cleaner->memory, folder, written_fd);
}

void cleaner_close(struct cleaner *cleaner, int fd)
{
    submit(cleaner->disk, NULL, fd);
}

static bool has_room_for(const char *path)
{
    struct statvfs space;
    auto_free char *parent = path_parent(path);
    return statvfs(parent, &space) == 0 && space.f_bavail * space.f_frsize >= NEARLY_FULL_BYTES &&
           space.f_favail >= space.f_files / 100;
}

int cleaner_open_room_gate(struct cleaner *cleaner, const char *path)
{
    int ends[2];
    if (workers_are_idle(cleaner->disk) || has_room_for(path) || pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    cleaner_close(cleaner, ends[1]);
    return ends[0];
}
