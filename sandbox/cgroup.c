#include "sandbox/cgroup.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    SYSTEMCTL_MS = 5000
};

/* Lines for cgroup v1 hierarchies may come first. */
static char *own_folder(void)
{
    auto_free char *membership = file_read_line(AT_FDCWD, "/proc/self/cgroup");
    auto_strings struct strings lines = { 0 };
    strings_split(&lines, membership ? membership : "", "\n");
    array_each(line, &lines)
        if (string_after(*line, "0::"))
            return xformat("/sys/fs/cgroup%s", string_after(*line, "0::"));
    return NULL;
}

static bool offers_memory(int cgroup_fd)
{
    auto_free char *controllers = file_read_line(cgroup_fd, "cgroup.controllers");
    auto_strings struct strings names = { 0 };
    strings_split(&names, controllers ? controllers : "", " ");
    return strings_contain(&names, "memory");
}

/* A cgroup that also holds other programs is not ours to rearrange. */
static bool holds_only_us(int cgroup_fd)
{
    auto_free char *members = file_read_line(cgroup_fd, "cgroup.procs"),
                   *pid = xformat("%d", getpid());
    return string_is(members, pid);
}

/* Root can write to any unit's cgroup, and a user to those of all user units. But unless the unit
 * delegates it, systemd lifts the limits at a reload and stops the unit at the first OOM kill. */
static bool systemd_keeps(int cgroup_fd, const char *folder)
{
    static const char *const units[] = { "*.service", "*.scope", "*.slice", NULL };
    struct stat own, parent;
    if (!string_matches_any(folder, units) ||
        (fstat(cgroup_fd, &own) == 0 && fstatat(cgroup_fd, "..", &parent, 0) == 0 &&
         own.st_uid != parent.st_uid))
        return false;
    /* A user's systemd sets no attribute on the cgroups that it delegates, so systemctl is
     * asked. */
    const char *manager = strstr(folder, "/user@") ? "--user" : "--system";
    const char *ask[] = { "systemctl", manager,           "show", "--property=Delegate",
                          "--",        path_name(folder), NULL };
    auto_buffer struct buffer answer = { 0 };
    struct error ignored;
    return process_capture(ask, SYSTEMCTL_MS, &answer, &ignored) < 0 ||
           !string_is(buffer_text(&answer), "Delegate=yes\n");
}

/* Removes the cgroups that a killed agent left. The kernel refuses to remove one that still has a
 * process. */
static void remove_leftovers(int parent_fd)
{
    auto_strings struct strings names = { 0 };
    (void)folder_list(parent_fd, ".", &names);
    array_each(name, &names)
        if (string_after(*name, CGROUP_PREFIX))
            (void)unlinkat(parent_fd, *name, AT_REMOVEDIR);
}

int cgroup_claim(void)
{
    auto_free char *folder = own_folder();
    auto_close int own_fd = folder ? folder_open(AT_FDCWD, folder) : -1;
    if (own_fd < 0 || faccessat(own_fd, "cgroup.procs", W_OK, 0) < 0 || !offers_memory(own_fd) ||
        !holds_only_us(own_fd) || systemd_keeps(own_fd, folder))
        return -1;
    remove_leftovers(own_fd);
    if (folder_make(own_fd, "agent", 0755) < 0 ||
        file_write_setting(own_fd, "agent/cgroup.procs", "0") < 0 ||
        file_write_setting(own_fd, "cgroup.subtree_control", "+memory") < 0)
        return -1;
    return fd_take(&own_fd);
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

int cgroup_open_limit(int cgroup_fd)
{
    return openat(cgroup_fd, "memory.max", O_WRONLY | O_CLOEXEC);
}

void cgroup_lift_limit(int limit_fd)
{
    (void)fd_write_all(limit_fd, "max", strlen("max"));
}

bool cgroup_ran_out_of_memory(int cgroup_fd)
{
    /* "oom" counts only this cgroup's own limit, and "oom_kill" the machine's shortage too. */
    auto_free char *events = file_read_line(cgroup_fd, "memory.events");
    return events && !strstr(events, "\noom 0") && !strstr(events, "\noom_kill 0");
}
