#include "sandbox/remedy.h"

#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define UNMASK_FLAG "--security-opt systempaths=unconfined"

struct proc_covers {
    bool by_runtime; /* Docker, Podman and Kubernetes all make /proc/fs read-only */
    char *other;     /* one that no flag of theirs takes away, or NULL */
};

static bool setting_is(const char *path, const char *value)
{
    auto_free char *text = file_read_line(AT_FDCWD, path);
    return string_is(text, value);
}

static bool may_mount(void)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct held[2] = { { 0 } };
    return syscall(SYS_capget, &header, held) == 0 && (held[0].effective >> CAP_SYS_ADMIN & 1);
}

static bool is_confined_by_apparmor(void)
{
    auto_free char *label = file_read_line(AT_FDCWD, "/proc/self/attr/apparmor/current");
    return label && strstr(label, "(enforce)");
}

/* In a user namespace, the kernel mounts a new /proc only if that uncovers nothing. */
static struct proc_covers find_proc_covers(void)
{
    static const char *const always_empty[] = { "/proc/sys/fs/binfmt_misc", "/proc/fs/nfsd", NULL };
    auto_strings struct strings points = { 0 };
    FILE *table = setmntent("/proc/self/mounts", "re");
    for (const struct mntent *entry; table && (entry = getmntent(table));)
        if (string_after(entry->mnt_dir, "/proc/") && !path_below_any(entry->mnt_dir, always_empty))
            strings_add(&points, entry->mnt_dir);
    if (table)
        endmntent(table);
    struct proc_covers covers = { .by_runtime = strings_contain(&points, "/proc/fs") };
    array_each(point, &points)
        if (!covers.other && (!covers.by_runtime || path_below(*point, "/proc/driver")))
            covers.other = xstrdup(*point);
    return covers;
}

static void add_other_cover(struct error *err, const char *point)
{
    auto_free char *flags =
        xformat("%s%s%s", geteuid() ? " --user 0" : "",
                prctl(PR_CAPBSET_READ, CAP_SYS_ADMIN) > 0 ? "" : " --cap-add SYS_ADMIN",
                prctl(PR_CAPBSET_READ, CAP_NET_ADMIN) > 0 ? "" : " --cap-add NET_ADMIN");
    error_append(err, "a mount covers %s%s, so only the machine's root can give tests a /proc%s%s",
                 point, strstr(point, "nvidia") ? ", as NVIDIA's container toolkit does" : "",
                 *flags ? "; in Docker, add" : "", flags);
}

static void add_proc_remedy(struct error *err)
{
    struct proc_covers covers = find_proc_covers();
    if (covers.other)
        add_other_cover(err, covers.other);
    else if (covers.by_runtime)
        error_append(err, "parts of /proc are masked; in Docker, add " UNMASK_FLAG);
    free(covers.other);
}

/* Names all that is in the way, so that one try is enough. */
static void add_container_flags(struct error *err)
{
    struct proc_covers covers = may_mount() ? (struct proc_covers){ 0 } : find_proc_covers();
    bool is_filtered = prctl(PR_GET_SECCOMP) > 0, is_confined = is_confined_by_apparmor();
    if (is_filtered || is_confined)
        error_append(err, "namespaces or mounts are denied; in Docker, add%s%s%s",
                     is_filtered ? " --security-opt seccomp=unconfined" : "",
                     is_confined ? " --security-opt apparmor=unconfined" : "",
                     covers.by_runtime && !covers.other ? " " UNMASK_FLAG : "");
    else
        error_append(err, "a chroot, or a security module such as SELinux, denies it; the kernel's "
                          "audit log may say which");
    if (covers.other)
        add_other_cover(err, covers.other);
    free(covers.other);
}

int remedy_for_host(struct error *err)
{
    bool is_denied = err->code == EPERM || err->code == EACCES;
    if (strchr(err->text, '\n'))
        return -1;
    if (is_denied && strstr(err->text, "cannot mount proc"))
        add_proc_remedy(err);
    else if (setting_is("/proc/sys/user/max_user_namespaces", "0"))
        error_append(
            err,
            "user namespaces are switched off; as root: sysctl user.max_user_namespaces=15000");
    else if (is_denied && !may_mount() &&
             setting_is("/proc/sys/kernel/unprivileged_userns_clone", "0"))
        error_append(err, "user namespaces are for root only; as root: sysctl "
                          "kernel.unprivileged_userns_clone=1");
    else if (is_denied && !may_mount() && !is_confined_by_apparmor() &&
             setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1"))
        error_append(err, "AppArmor restricts user namespaces; give rrun-agent a profile with "
                          "'userns,', or as root: "
                          "sysctl kernel.apparmor_restrict_unprivileged_userns=0");
    else if (is_denied)
        add_container_flags(err);
    else if (err->code == ENOSPC)
        error_append(err, "a limit in /proc/sys/user allows no more namespaces, here or in a user "
                          "namespace that this one is in");
    else
        error_append(err, "it needs Linux 5.14 or later with namespaces and overlayfs");
    return -1;
}
