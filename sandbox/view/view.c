/* Builds one test's view of the files. The stage is the working folder meanwhile, and its folder
 * "root" becomes the test's root. */
#include "sandbox/view/view.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "sandbox/view/beneath.h"
#include "sandbox/view/covers.h"
#include "sandbox/view/mounts.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* An empty file takes memory too, so the scratch space's size also bounds their number. */
enum {
    BYTES_PER_FILE = 4096,
    FILES_LEAST = 1024
};

struct builder {
    const struct template *template;
    const struct sandbox_spec *spec;
    struct arena arena;
    struct error *err;
    const char *tree;
    struct strings extended; /* system folders that have been given the tree's names */
};

static const char *in_root(struct builder *builder, const char *path)
{
    return arena_format(&builder->arena, "root%s", path);
}

static const char *fd_path(struct builder *builder, int fd)
{
    return arena_format(&builder->arena, "/proc/self/fd/%d", fd);
}

/* The caller chose these files, so a link among them could lead anywhere in the template. */
static int open_sent(const char *layer, const char *path)
{
    struct stat info;
    auto_close int layer_fd = open(layer, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_close int fd = file_open_beneath(layer_fd, path_from_root(path), O_PATH, 0);
    return fd >= 0 && fstat(fd, &info) == 0 && !S_ISLNK(info.st_mode) ? fd_take(&fd) : -1;
}

static int enter_stage(struct builder *builder)
{
    const struct sandbox_spec *spec = builder->spec;
    const char *stage = TEMPLATE_STAGE;
    if (builder->template->scratch_on_disk) {
        stage =
            arena_format(&builder->arena, TEMPLATE_WORK "/scratch/%s", path_name(spec->scratch));
        if (mkdir(stage, 0755) < 0)
            return error_set(builder->err, errno, "cannot make the scratch space");
    } else {
        uint64_t bytes = spec->limits.scratch_bytes;
        const char *options =
            arena_format(&builder->arena, "mode=0755,size=%" PRIu64 ",nr_inodes=%" PRIu64, bytes,
                         bytes ? FILES_LEAST + bytes / BYTES_PER_FILE : 0);
        if (mount_new("tmpfs", stage, MS_NODEV, options, builder->err) < 0)
            return -1;
    }
    return chdir(stage) < 0 ? error_set(builder->err, errno, "cannot enter the scratch space") : 0;
}

static const char *frame_of(const struct sandbox_spec *spec)
{
    if (spec->has_image)
        return TEMPLATE_IMAGE_FRAME;
    return spec->grafts.count || spec->beneath.count || spec->files.count ? TEMPLATE_FRAME
                                                                          : TEMPLATE_PLAIN_FRAME;
}

/* Puts it below those that are there. A layer without a name is left out. */
static void add_layer(struct buffer *lower, const char *folder, const char *name)
{
    if (name && *name)
        buffer_format(lower, ":%s%s", folder, name);
}

static int mount_overlay(struct builder *builder)
{
    const struct sandbox_config *config = builder->template->config;
    const struct sandbox_spec *spec = builder->spec;
    if (mkdir("root", 0755) < 0 || mkdir("work", 0700) < 0 || mkdir("shm", 01777) < 0 ||
        mkdir("upper", 0755) < 0 || chown("upper", config->uid, config->gid) < 0)
        return error_set(builder->err, errno, "cannot make folders in the scratch space");
    bool has_links = spec->beneath.count && spec->has_image,
         has_markers = spec->beneath.count && !spec->has_image;
    auto_free char *links = has_links ? beneath_links_layer(&spec->beneath, builder->err) : NULL;
    if ((has_links && !links) ||
        (has_markers && beneath_make_layer(&spec->beneath, "beneath", builder->err) < 0))
        return -1;
    if (covers_write_files(&spec->files, "beneath", builder->err) < 0)
        return -1;
    auto_buffer struct buffer lower = { 0 };
    buffer_add_text(&lower, frame_of(spec));
    add_layer(&lower, "", builder->tree);
    add_layer(&lower, TEMPLATE_WORK "/trees/", spec->base);
    add_layer(&lower, spec->follows_paths ? TEMPLATE_WORK "/trees/" : TEMPLATE_FUSE "/",
              spec->fetched);
    add_layer(&lower, "", has_markers || spec->files.count ? "beneath" : NULL);
    add_layer(&lower, "", links);
    add_layer(&lower, TEMPLATE_WORK "/trees/", spec->home);
    /* "volatile" keeps the unmount from syncing the whole disk below a scratch folder.
     * "xino=on" would give files their folders' device number, but logs a line for every mount. */
    const char *options =
        arena_format(&builder->arena, "lowerdir=%s,upperdir=upper,workdir=work,userxattr%s",
                     buffer_text(&lower), builder->template->scratch_on_disk ? ",volatile" : "");
    if (mount_new("overlay", "root", MS_NODEV, options, builder->err) < 0 ||
        (!spec->has_image && beneath_mount(&spec->beneath, "root", builder->err) < 0))
        return -1;
    /* Grafts need a way to the overlay that later mounts do not cover. */
    return spec->grafts.count ? mount_bind("root", "overlay", builder->err) : 0;
}

/* Compares real paths, since links on the runner can give a folder other names. */
static bool has_mounts_below(struct builder *builder, int folder_fd)
{
    auto_free char *root = realpath("root", NULL),
                   *real = file_read_link(AT_FDCWD, fd_path(builder, folder_fd));
    const char *folder = root && real ? string_after(real, root) : NULL;
    if (!folder || folder[0] != '/')
        return true;
    array_each(point, &builder->template->mount_points)
        if (path_below(*point, folder) && !string_is(*point, folder))
            return true;
    return false;
}

static int bind_entry(struct builder *builder, const char *source, const char *target)
{
    struct stat info;
    if (lstat(target, &info) == 0 || lstat(source, &info) < 0)
        return 0;
    return S_ISLNK(info.st_mode) ? mount_copy_link(source, target, builder->err)
                                 : mount_bind(source, target, builder->err);
}

static int bind_entries(struct builder *builder, const char *source, const char *target)
{
    auto_strings struct strings names = { 0 };
    if (folder_list(AT_FDCWD, source, &names) < 0)
        return error_set(builder->err, errno, "cannot list %s", target);
    array_each(name, &names) {
        auto_free char *from = path_join(source, *name), *to = path_join(target, *name);
        if (bind_entry(builder, from, to) < 0)
            return -1;
    }
    return 0;
}

static int bind_grafts(struct builder *builder, const char *folder, const char *target)
{
    array_each(path, &builder->spec->grafts) {
        const char *name = path_below(*path, folder);
        if (!name || !path_is_name(name))
            continue;
        auto_free char *from = xformat("%s%s", builder->tree, *path), *to = path_join(target, name);
        if (bind_entry(builder, from, to) < 0)
            return -1;
    }
    return 0;
}

/* Adds the tree's names to one of the runner's read-only folders. An overlay is quick, but it
 * would drop the mounts below the folder, and those may be masks or a container's GPU driver. */
static int extend_folder(struct builder *builder, const char *folder)
{
    if (strings_contain(&builder->extended, folder))
        return 0;
    strings_add(&builder->extended, folder);
    const char *target = in_root(builder, folder);
    auto_close int runner_fd = open(target, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_close int tree_fd = open_sent(builder->tree, folder);
    const char *runner = fd_path(builder, runner_fd), *tree = fd_path(builder, tree_fd);
    const char *options = arena_format(&builder->arena, "lowerdir=%s:%s,userxattr", tree, runner);
    if (!has_mounts_below(builder, runner_fd) &&
        mount_new("overlay", target, MS_RDONLY, options, builder->err) == 0)
        return 0;

    const char *shadow = arena_format(&builder->arena, "shadow%zu", builder->extended.count);
    if (mount_make_point(shadow, S_IFDIR, builder->err) < 0 ||
        mount_new("tmpfs", shadow, 0, "mode=0755", builder->err) < 0 ||
        bind_grafts(builder, folder, shadow) < 0 || bind_entries(builder, runner, shadow) < 0 ||
        mount_make_read_only(shadow, builder->err) < 0)
        return -1;
    return mount_attach(shadow, target, MS_MOVE, builder->err);
}

/* Parents come first, and each level is extended before anything is mounted inside it. */
static int add_grafts(struct builder *builder)
{
    struct stat info;
    array_each(path, &builder->spec->grafts) {
        auto_free char *parent = path_parent(*path);
        struct stat ours;
        bool can_mount_on_it =
            lstat(in_root(builder, *path), &info) == 0 && !S_ISLNK(info.st_mode) &&
            lstat(arena_format(&builder->arena, "overlay%s", *path), &ours) == 0 &&
            (info.st_mode & S_IFMT) == (ours.st_mode & S_IFMT);
        if (!can_mount_on_it && extend_folder(builder, parent) < 0)
            return -1;
    }
    array_each(path, &builder->spec->grafts) {
        auto_close int fd = open_sent("overlay", *path);
        if (fd >= 0 && mount_bind(fd_path(builder, fd), in_root(builder, *path), builder->err) < 0)
            return -1;
    }
    return 0;
}

static int add_node_name(struct builder *builder, const struct node_name *name)
{
    const char *target = in_root(builder, name->path);
    if (name->link)
        return mount_make_link(name->link, target, builder->err);
    return mount_bind(arena_format(&builder->arena, TEMPLATE_NODES "%s", name->path), target,
                      builder->err);
}

static int add_dev(struct builder *builder)
{
    const struct sandbox_spec *spec = builder->spec;
    if (!spec->nodes.count) {
        if (mount_attach(TEMPLATE_DEV, "root/dev", MS_MOVE, builder->err) < 0)
            return -1;
    } else if (mount_new("tmpfs", "root/dev", MS_NOEXEC, "mode=0755,size=64k", builder->err) < 0 ||
               bind_entries(builder, TEMPLATE_DEV, "root/dev") < 0) {
        return -1;
    }
    array_each(name, &builder->template->node_names)
        if (strings_contain(&spec->nodes, name->node) && add_node_name(builder, name) < 0)
            return -1;
    if (spec->nodes.count && template_seal_dev("root/dev", builder->err) < 0)
        return -1;
    if (mount_new("devpts", "root/dev/pts", MS_NOEXEC, "ptmxmode=0666,mode=0620", builder->err) < 0)
        return -1;
    return mount_attach("shm", "root/dev/shm", MS_BIND, builder->err);
}

static int build(struct builder *builder)
{
    if (enter_stage(builder) < 0 || mount_overlay(builder) < 0 || add_dev(builder) < 0 ||
        mount_new("proc", "root/proc", MS_NODEV | MS_NOEXEC, NULL, builder->err) < 0)
        return -1;
    array_each(path, &builder->template->network_covers)
        if (builder->spec->net)
            (void)umount2(*path, MNT_DETACH);
    array_each(path, &builder->template->system_mounts) {
        bool goes_aside = builder->spec->has_image && !string_is(*path, "/sys");
        const char *target =
            arena_format(&builder->arena, "root%s%s", goes_aside ? SANDBOX_RUNNER : "", *path);
        if (mount_attach(*path, target, MS_MOVE, builder->err) < 0)
            return -1;
    }
    if (add_grafts(builder) < 0 ||
        covers_mount(&builder->spec->covers, "beneath", "root", builder->err) < 0)
        return -1;
    auto_close int stage_fd = folder_open(AT_FDCWD, ".");
    /* The template stays beneath the new root, out of reach of a process without capabilities.
     * Unmounting it would cost each test an RCU grace period. */
    if (stage_fd < 0 || chdir("root") < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 ||
        chroot(".") < 0 || chdir("/") < 0)
        return error_set(builder->err, errno, "cannot change the root folder");
    return fd_take(&stage_fd);
}

int view_enter(const struct template *template, const struct sandbox_spec *spec, struct error *err)
{
    struct builder builder = { .template = template, .spec = spec, .err = err };
    builder.tree = arena_format(&builder.arena, TEMPLATE_WORK "/trees/%s", spec->tree);
    int stage_fd = build(&builder);
    strings_clear(&builder.extended);
    arena_clear(&builder.arena);
    return stage_fd;
}
