#include "sandbox/view/template.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "sandbox/view/accounts.h"
#include "sandbox/view/mounts.h"
#include "sandbox/view/network.h"

#include <fcntl.h>
#include <glob.h>
#include <mntent.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

/* While it is built, the new root is the working folder, so "usr" is its /usr. */
#define HERE(path) (&(path)[1])

void sandbox_add_default_system_paths(struct sandbox_config *config)
{
    strings_split(&config->system_paths,
                  "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /opt /sys", " ");
    /* With --net, names must resolve, and this file is often a link into /run. */
    auto_free char *resolver = realpath("/etc/resolv.conf", NULL);
    if (resolver && !path_below_any(resolver, strings_list(&config->system_paths)))
        strings_add(&config->system_paths, resolver);
}

static int own_frame_entry(void *context, const char *path, const struct stat *info)
{
    const struct sandbox_config *config = context;
    (void)info;
    return lchown(path, config->uid, config->gid) < 0 ? -1 : FOLDER_ENTER;
}

/* Spares the overlay from asking each lower layer, FUSE among them, about a folder that a mount
 * will cover. Before Linux 6.6 a tmpfs cannot hold the mark, and a start is a little slower. */
static void make_opaque(const char *frame, const char *path)
{
    auto_free char *folder = xformat("%s%s", frame, path);
    (void)setxattr(folder, "user.overlay.opaque", "y", 1, 0);
}

/* Makes the folders and mount points that every view has. They lie in each overlay's top lower
 * layer, so a start need not make them, the upper layer holds only what the test wrote, and they
 * cover any link that a caller's tree has in the place of a mount point. */
static int make_frame(const char *frame, struct error *err)
{
    static const struct {
        const char *path;
        mode_t mode;
    } folders[] = { { "", 0755 },          { "/tmp", 01777 }, { "/var", 0755 },
                    { "/var/tmp", 01777 }, { "/rrun", 0755 }, { SANDBOX_HOME, 0700 },
                    { "/proc", 0755 },     { "/dev", 0755 } };
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        auto_free char *path = xformat("%s%s", frame, folders[i].path);
        if (mkdir(path, folders[i].mode) < 0)
            return error_set(err, errno, "cannot make %s", path);
    }
    make_opaque(frame, "/proc");
    make_opaque(frame, "/dev");
    return 0;
}

/* As in a container, the files that describe a test's user and network are not the image's. */
static int make_image_frame(struct error *err)
{
    static const char *const files[] = { TEMPLATE_COVERED_FILES, "/etc/resolv.conf" };
    if (make_frame(HERE(TEMPLATE_IMAGE_FRAME), err) < 0 ||
        mount_make_point(HERE(TEMPLATE_IMAGE_FRAME "/sys"), S_IFDIR, err) < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        auto_free char *real = realpath(files[i], NULL);
        auto_free char *link = real ? xformat(SANDBOX_RUNNER "%s", real) : NULL,
                       *path = xformat("%s%s", HERE(TEMPLATE_IMAGE_FRAME), files[i]);
        if (link && mount_make_link(link, path, err) < 0)
            return -1;
    }
    return 0;
}

static int add_system_path(struct template *template, const char *path, struct error *err)
{
    struct stat info, real;
    auto_free char *target = realpath(path, NULL);
    if (!target || lstat(path, &info) < 0 || stat(path, &real) < 0)
        return 0;
    auto_free char *in_frame = xformat("%s%s", HERE(TEMPLATE_FRAME), path),
                   *in_plain = xformat("%s%s", HERE(TEMPLATE_PLAIN_FRAME), path);
    /* A link such as /bin to usr/bin stays a link. One that leads elsewhere becomes its folder. */
    if (S_ISLNK(info.st_mode) && path_below(target, "/usr"))
        return mount_copy_link(path, in_frame, err) < 0 ? -1 : mount_copy_link(path, in_plain, err);
    strings_add(&template->system_mounts, path);
    mode_t kind = S_ISDIR(real.st_mode) ? S_IFDIR : S_IFREG;
    auto_free char *aside = xformat("%s%s", HERE(TEMPLATE_IMAGE_FRAME SANDBOX_RUNNER), path);
    if (mount_make_point(in_frame, kind, err) < 0 || mount_make_point(aside, kind, err) < 0 ||
        mount_make_point(in_plain, kind, err) < 0 || mount_bind(path, HERE(path), err) < 0)
        return -1;
    make_opaque(HERE(TEMPLATE_PLAIN_FRAME), path);
    make_opaque(HERE(TEMPLATE_IMAGE_FRAME), string_is(path, "/sys") ? path : SANDBOX_RUNNER);
    return mount_make_read_only(HERE(path), err);
}

/* The kernel takes the descriptor only from the user namespace in which it was opened. */
static int mount_fuse(const struct sandbox_config *config, struct error *why)
{
    if (config->no_fuse)
        return error_set(why, 0, "FUSE is switched off in the agent's config");
    auto_close int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    if (fd < 0) {
        error_format(why, errno, "cannot open /dev/fuse");
        return error_hint(why,
                          why->code == EACCES
                              ? "as root: chmod 666 /dev/fuse, or run the agent as a root daemon"
                              : "as root: modprobe fuse; in Docker, add --device /dev/fuse");
    }
    auto_free char *options =
        xformat("fd=%d,rootmode=40000,user_id=%u,group_id=%u,allow_other,default_permissions", fd,
                geteuid(), getegid());
    if (mount_make_point(HERE(TEMPLATE_FUSE), S_IFDIR, why) < 0 ||
        mount_new("fuse", HERE(TEMPLATE_FUSE), MS_NODEV | MS_RDONLY, options, why) < 0)
        return -1;
    return fd_take(&fd);
}

static int mask(const char *path, struct error *err)
{
    struct stat info;
    if (stat(path, &info) < 0)
        return 0;
    if (S_ISDIR(info.st_mode))
        return mount_new("tmpfs", path, MS_RDONLY, "mode=0755,size=4k", err);
    return mount_bind("/dev/null", path, err);
}

static int mask_hidden_paths(const struct sandbox_config *config, struct error *err)
{
    array_each(system, &config->system_paths) {
        auto_free char *real_system = realpath(*system, NULL);
        array_each(hidden, &config->hidden_paths) {
            auto_free char *real_hidden = realpath(*hidden, NULL);
            const char *rest =
                real_system && real_hidden ? path_below(real_hidden, real_system) : NULL;
            auto_free char *seen_at = rest ? path_join(HERE(*system), rest) : NULL;
            if (seen_at && mask(seen_at, err) < 0)
                return -1;
        }
    }
    return 0;
}

int template_seal_dev(const char *folder, struct error *err)
{
    unsigned long flags = MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NOEXEC;
    if (mount(NULL, folder, NULL, flags, NULL) < 0)
        return error_set(err, errno, "cannot make /dev read-only");
    return 0;
}

static int make_dev(const char *folder, struct error *err)
{
    static const char *const nodes[] = { "null", "zero", "full", "random", "urandom", "tty" };
    static const char *const links[][2] = { { "fd", "/proc/self/fd" },
                                            { "stdin", "/proc/self/fd/0" },
                                            { "stdout", "/proc/self/fd/1" },
                                            { "stderr", "/proc/self/fd/2" },
                                            { "ptmx", "pts/ptmx" } };
    static const char *const folders[] = { "pts", "shm" };
    if (folder_make(AT_FDCWD, folder, 0755) < 0 ||
        mount_new("tmpfs", folder, MS_NOEXEC, "mode=0755,size=64k", err) < 0)
        return error_set(err, errno, "cannot make /dev");
    for (size_t i = 0; i < COUNT_OF(nodes); i++) {
        auto_free char *source = path_join("/dev", nodes[i]), *target = path_join(folder, nodes[i]);
        if (mount_bind(source, target, err) < 0)
            return -1;
    }
    for (size_t i = 0; i < COUNT_OF(links); i++) {
        auto_free char *path = path_join(folder, links[i][0]);
        if (symlink(links[i][1], path) < 0)
            return error_set(err, errno, "cannot make %s", path);
    }
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        auto_free char *path = path_join(folder, folders[i]);
        if (mkdir(path, 0755) < 0)
            return error_set(err, errno, "cannot make %s", path);
    }
    /* Tests without a device share this one, so none may write to it. */
    return template_seal_dev(folder, err);
}

static void add_node_link(struct template *template, const char *path, size_t node_count)
{
    auto_free char *link = file_read_link(AT_FDCWD, path);
    for (size_t i = 0; link && i < node_count; i++) {
        struct node_name real = template->node_names.items[i];
        bool may_lead_there = string_is(path_name(link), path_name(real.path));
        auto_free char *target = may_lead_there ? realpath(path, NULL) : NULL;
        if (string_is(target, real.path))
            array_push(&template->node_names,
                       (struct node_name){ real.node, xstrdup(path), xstrdup(link) });
    }
}

/* Drivers also look for a device by its links. Without /dev/dri/by-path, Intel's takes a fallback
 * that ignores some of its debug keys. */
static void add_node_links(struct template *template)
{
    glob_t found;
    size_t node_count = template->node_names.count;
    (void)glob("/dev/{*/by-*,char}/*", GLOB_BRACE | GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        add_node_link(template, found.gl_pathv[i], node_count);
    globfree(&found);
    /* The config may name a node by a link of any other kind. */
    for (size_t i = 0; i < node_count; i++) {
        struct node_name real = template->node_names.items[i];
        if (!string_is(real.node, real.path))
            array_push(&template->node_names,
                       (struct node_name){ real.node, xstrdup(real.node), xstrdup(real.path) });
    }
}

static int add_device_nodes(struct template *template, struct error *err)
{
    array_each(node, &template->config->device_nodes) {
        /* One that is missing fails only the tests that are given it. */
        auto_free char *real = realpath(*node, NULL);
        array_push(&template->node_names,
                   (struct node_name){ *node, xstrdup(real ? real : *node), NULL });
        auto_free char *target = real ? xformat("%s%s", HERE(TEMPLATE_NODES), real) : NULL;
        if (real && mount_bind(real, target, err) < 0)
            return -1;
    }
    if (template->node_names.count)
        add_node_links(template);
    return 0;
}

static int list_mount_points(struct strings *list, struct error *err)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return error_set(err, errno, "cannot list the mounts");
    for (const struct mntent *entry; (entry = getmntent(table));)
        strings_add(list, entry->mnt_dir);
    endmntent(table);
    return 0;
}

int template_enter(struct template *template, struct error *err)
{
    const struct sandbox_config *config = template->config;
    /* Root stays itself until each test starts, so that it can set that test's groups. */
    if (config->uid == geteuid() && namespace_enter_user(CLONE_NEWNS, err) < 0)
        return -1;
    /* A container's root may mount nothing, except in a user namespace of its own. */
    if (config->uid != geteuid() && unshare(CLONE_NEWNS) < 0 &&
        namespace_enter_user_as_root(CLONE_NEWNS, err) < 0)
        return -1;
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return error_set(err, errno, "cannot make the mounts private");

    auto_free char *root = path_join(config->work_dir, "root");
    if (folder_make(AT_FDCWD, root, 0755) < 0)
        return error_set(err, errno, "cannot make %s", root);
    if (mount_new("tmpfs", root, 0, "mode=0755", err) < 0)
        return -1;
    /* Unbindable, or binding the work folder would bring the new root along into itself. */
    if (mount(NULL, root, NULL, MS_UNBINDABLE, NULL) < 0 || chdir(root) < 0 ||
        folder_make(AT_FDCWD, HERE(TEMPLATE_STAGE), 0755) < 0)
        return error_set(err, errno, "cannot set up %s", root);
    template->scratch_on_disk =
        config->scratch_on_disk || setxattr(HERE(TEMPLATE_STAGE), "user.probe", "", 0, 0) < 0;

    if (make_frame(HERE(TEMPLATE_FRAME), err) < 0 ||
        make_frame(HERE(TEMPLATE_PLAIN_FRAME), err) < 0 || make_image_frame(err) < 0)
        return -1;
    array_each(path, &config->system_paths)
        if (add_system_path(template, *path, err) < 0)
            return -1;
    if (folder_walk(AT_FDCWD, HERE(TEMPLATE_FRAME), own_frame_entry, (void *)config) < 0 ||
        folder_walk(AT_FDCWD, HERE(TEMPLATE_PLAIN_FRAME), own_frame_entry, (void *)config) < 0 ||
        folder_walk(AT_FDCWD, HERE(TEMPLATE_IMAGE_FRAME), own_frame_entry, (void *)config) < 0)
        return error_set(err, errno, "cannot hand folders to user %u", config->uid);
    template->fuse_fd = mount_fuse(config, &template->fuse_fault);
    if (mask_hidden_paths(config, err) < 0 || add_device_nodes(template, err) < 0 ||
        make_dev(HERE(TEMPLATE_DEV), err) < 0 || mount_bind("/proc", "proc", err) < 0 ||
        mount_bind(config->work_dir, HERE(TEMPLATE_WORK), err) < 0)
        return -1;
    if (config->upper_dir && mount_bind(config->upper_dir, HERE(TEMPLATE_WORK "/scratch"), err) < 0)
        return -1;
    if (mount(NULL, ".", NULL, MS_PRIVATE, NULL) < 0)
        return error_set(err, errno, "cannot set up %s", root);
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return error_set(err, errno, "cannot change the root folder");
    if (folder_make(AT_FDCWD, TEMPLATE_COVERS, 0755) < 0)
        return error_set(err, errno, "cannot make " TEMPLATE_COVERS);
    template_renew_covers(template);
    return list_mount_points(&template->mount_points, err);
}

void template_renew_covers(struct template *template)
{
    array_each(path, &template->account_covers)
        (void)umount2(*path, MNT_DETACH);
    array_each(path, &template->network_covers)
        (void)umount2(*path, MNT_DETACH);
    strings_clear(&template->account_covers);
    strings_clear(&template->network_covers);
    accounts_cover_files(template->config, &template->account_covers);
    network_cover_files(&template->network_covers);
}
