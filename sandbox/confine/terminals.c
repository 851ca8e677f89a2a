#include "sandbox/confine/terminals.h"

#include "base/files.h"
#include "sandbox/crash/maps.h"
#include "sandbox/processes.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>

#define FOLDER "/dev/pts/"

/* Gives the number of the terminal of which the descriptor is the master, or -1. */
static long number_of(pid_t pid, int fd)
{
    long number;
    return process_read_fd_number(pid, fd, "\ntty-index:", &number) ? number : -1;
}

static bool test_has_master(long number)
{
    auto_processes struct processes own = { 0 };
    processes_list(&own);
    array_each(pid, &own.pids) {
        auto_free char *folder = xformat("/proc/%d/fd", *pid);
        auto_strings struct strings fds = { 0 };
        (void)folder_list(AT_FDCWD, folder, &fds);
        array_each(fd, &fds)
            if (number_of(*pid, (int)strtol(*fd, NULL, 10)) == number)
                return true;
    }
    return false;
}

/* Gives the number of the test's own terminal that it opens for writing, or -1. */
static long number_named(const struct held_call *call)
{
    if (!(call->arguments[2] & O_ACCMODE))
        return -1;
    struct memory_copy copy = memory_copy(call->tid, call->arguments[1], sizeof FOLDER "1048576");
    auto_free char *path = (char *)copy.bytes;
    const char *digits = string_after(path, FOLDER);
    char *end;
    long number = digits && *digits ? strtol(digits, &end, 10) : -1;
    return number >= 0 && !*end && test_has_master(number) ? number : -1;
}

struct guard_verdict terminals_judge(const struct held_call *call)
{
    bool by_name = call->number == SYS_openat;
    long number = by_name ? number_named(call) : number_of(call->tid, (int)call->arguments[0]);
    if (number < 0)
        return by_name ? (struct guard_verdict){ GUARD_NOT_MINE } : guard_go_on();
    int flags = (int)call->arguments[2];
    auto_free char *path = xformat(FOLDER "%ld", number);
    return guard_give_fd(open(path, (flags & (O_ACCMODE | O_NONBLOCK)) | O_NOCTTY | O_CLOEXEC),
                         flags & O_CLOEXEC);
}
