#include "sandbox/view/mounts.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "sandbox/processes.h"

#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

int mount_new(const char *type, const char *target, unsigned long flags, const char *options,
              struct error *err)
{
    if (mount(type, target, type, flags | MS_NOSUID, options) < 0)
        return error_set(err, errno, "cannot mount %s on %s", type, target);
    return 0;
}

static int make_empty(const char *path, mode_t kind)
{
    /* readdir() gives the mount point's type, not that of what is mounted. Anyone may make the
     * character device 0:0, though not on an overlay. */
    if (S_ISCHR(kind) && mknod(path, S_IFCHR, 0) == 0)
        return 0;
    return S_ISDIR(kind) ? mkdir(path, 0755) : mknod(path, S_IFREG | 0644, 0);
}

int mount_make_point(const char *path, mode_t kind, struct error *err)
{
    struct stat info;
    /* mount() would follow a link, and a caller's tree may hold one anywhere. */
    if (lstat(path, &info) == 0)
        return S_ISLNK(info.st_mode) ? error_set(err, ELOOP, "cannot mount on %s", path) : 0;
    auto_free char *parent = path_parent(path);
    if (folder_make(AT_FDCWD, parent, 0755) < 0 || make_empty(path, kind) < 0)
        return error_set(err, errno, "cannot make the mount point %s", path);
    return 0;
}

int mount_attach(const char *source, const char *target, unsigned long flags, struct error *err)
{
    if (mount(source, target, NULL, flags, NULL) < 0)
        return error_set(err, errno, "cannot mount %s on %s", source, target);
    return 0;
}

int mount_bind(const char *source, const char *target, struct error *err)
{
    struct stat info;
    if (stat(source, &info) < 0)
        return error_set(err, errno, "cannot mount %s", source);
    if (mount_make_point(target, info.st_mode, err) < 0)
        return -1;
    return mount_attach(source, target, MS_BIND | MS_REC, err);
}

int mount_make_link(const char *link, const char *target, struct error *err)
{
    auto_free char *parent = path_parent(target);
    if (folder_make(AT_FDCWD, parent, 0755) < 0 || (symlink(link, target) < 0 && errno != EEXIST))
        return error_set(err, errno, "cannot make the link %s", target);
    return 0;
}

int mount_copy_link(const char *source, const char *target, struct error *err)
{
    auto_free char *link = file_read_link(AT_FDCWD, source);
    return link ? mount_make_link(link, target, err)
                : error_set(err, errno, "cannot read the link %s", source);
}

int mount_make_read_only(const char *target, struct error *err)
{
    struct mount_attr change = { .attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID };
    if (mount_setattr(AT_FDCWD, target, AT_RECURSIVE, &change, sizeof change) < 0)
        return error_set(err, errno, "cannot make %s read-only", target);
    return 0;
}

bool mount_cover(const char *source, const char *target)
{
    struct error ignored;
    if (mount_attach(source, target, MS_BIND | MS_REC, &ignored) < 0)
        return false;
    if (mount_make_read_only(target, &ignored) == 0)
        return true;
    umount2(target, MNT_DETACH);
    return false;
}

int namespace_enter_user(int more_flags, struct error *err)
{
    /* A namespace inherits the denial, so an init need not repeat its spawner's. */
    static bool denies_groups;
    uid_t uid = geteuid();
    gid_t gid = getegid();
    auto_free char *uid_map = xformat("%u %u 1", uid, uid), *gid_map = xformat("%u %u 1", gid, gid);
    if (unshare(CLONE_NEWUSER | more_flags) < 0)
        return error_set(err, errno, "cannot make a user namespace");
    /* After a change of uid, the files in /proc/self are root's until the process is dumpable. */
    if (prctl(PR_SET_DUMPABLE, 1) < 0 ||
        (!denies_groups && file_write_setting(AT_FDCWD, "/proc/self/setgroups", "deny") < 0) ||
        file_write_setting(AT_FDCWD, "/proc/self/uid_map", uid_map) < 0 ||
        file_write_setting(AT_FDCWD, "/proc/self/gid_map", gid_map) < 0)
        return error_set(err, errno, "cannot map ids in a user namespace");
    denies_groups = true;
    return 0;
}

static int map_all_ids(pid_t pid, const char *file)
{
    auto_free char *own = process_read(getpid(), file), *path = xformat("/proc/%d/%s", pid, file);
    auto_buffer struct buffer map = { 0 };
    for (char *at = own; at && *at;) {
        unsigned long first = strtoul(at, &at, 10);
        (void)strtoul(at, &at, 10);
        buffer_format(&map, "%lu %lu %lu\n", first, first, strtoul(at, &at, 10));
    }
    return file_write_setting(AT_FDCWD, path, buffer_text(&map));
}

/* More than one id can be mapped only from outside, so a child stays behind to do it. */
int namespace_enter_user_as_root(int more_flags, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_set(err, errno, "cannot make a user namespace");
    pid_t pid = fork();
    if (pid == 0) {
        char nothing;
        close(ends[1]);
        bool failed = read(ends[0], &nothing, 1) < 0 || map_all_ids(getppid(), "uid_map") < 0 ||
                      map_all_ids(getppid(), "gid_map") < 0;
        _exit(failed ? errno : 0);
    }
    int cause = pid < 0 || unshare(CLONE_NEWUSER | more_flags) < 0 ? errno : 0, status = 0;
    close(ends[0]);
    close(ends[1]);
    if (pid > 0)
        waitpid(pid, &status, 0);
    if (cause)
        return error_set(err, cause, "cannot make a user namespace");
    return status ? error_set(err, WEXITSTATUS(status), "cannot map ids in a user namespace") : 0;
}
