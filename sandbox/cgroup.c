#include "sandbox/cgroup.h"

#include "base/fd.h"
#include "base/files.h"
#include "sandbox/processes.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

static int open_own(void)
{
    auto_free char *membership = file_read_line(AT_FDCWD, "/proc/self/cgroup");
    const char *path = membership ? string_after(membership, "0::") : NULL;
    if (!path)
        return -1;
    auto_free char *folder = xformat("/sys/fs/cgroup%s", path);
    return folder_open(AT_FDCWD, folder);
}

static bool lists_memory(int cgroup_fd, const char *file)
{
    auto_free char *controllers = file_read_line(cgroup_fd, file);
    return controllers && strstr(controllers, "memory");
}

/* A cgroup that also holds other programs is not ours to rearrange. */
static bool holds_only_our_processes(const struct strings *members)
{
    auto_processes struct processes ours = { 0 };
    processes_list(&ours);
    array_push(&ours.pids, getpid());
    size_t known = 0;
    array_each(member, members)
        array_each(pid, &ours.pids)
            known += strtol(*member, NULL, 10) == *pid;

    return known == members->count;
}

int cgroup_claim(void)
{
    auto_close int own_fd = open_own();
    if (own_fd < 0 || !lists_memory(own_fd, "cgroup.controllers") ||
        faccessat(own_fd, "cgroup.procs", W_OK, 0) < 0)
        return -1;
    /* Only the root cgroup can have members while it shares memory out. */
    if (lists_memory(own_fd, "cgroup.subtree_control"))
        return fd_take(&own_fd);

    auto_free char *listed = file_read_line(own_fd, "cgroup.procs");
    auto_strings struct strings members = { 0 };
    strings_split(&members, listed ? listed : "", "\n");
    if (!holds_only_our_processes(&members) || folder_make(own_fd, "agent", 0755) < 0)
        return -1;
    array_each(member, &members)
        (void)file_write_setting(own_fd, "agent/cgroup.procs", *member);
    return file_write_setting(own_fd, "cgroup.subtree_control", "+memory") < 0 ? -1
                                                                               : fd_take(&own_fd);
}

int cgroup_make(int parent_fd, const char *name, uint64_t memory_bytes)
{
    auto_close int fd = mkdirat(parent_fd, name, 0755) < 0 ? -1 : folder_open(parent_fd, name);
    auto_free char *limit = xformat("%" PRIu64, memory_bytes);
    if (fd < 0 || file_write_setting(fd, "memory.max", limit) < 0 ||
        file_write_setting(fd, "memory.oom.group", "1") < 0 ||
        (file_write_setting(fd, "memory.swap.max", "0") < 0 && errno != ENOENT)) {
        unlinkat(parent_fd, name, AT_REMOVEDIR);
        return -1;
    }
    return fd_take(&fd);
}

bool cgroup_ran_out_of_memory(int cgroup_fd)
{
    /* "oom" counts this cgroup's own limit; a kill for the whole machine's sake is not the test's.
     */
    auto_free char *events = file_read_line(cgroup_fd, "memory.events");
    return events && !strstr(events, "\noom 0") && !strstr(events, "\noom_kill 0");
}
