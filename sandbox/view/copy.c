#include "sandbox/view/copy.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <unistd.h>

struct copier {
    const struct sandbox_config *config;
    const char *root;
    int tree_fd, root_fd;
};

/* A copy, not a link: without an overlay, a write would go through to the cache. */
static int copy_file(const struct copier *copier, const char *path, const struct stat *info)
{
    auto_close int from = openat(copier->tree_fd, path, O_RDONLY | O_CLOEXEC);
    auto_close int to = openat(copier->root_fd, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                               info->st_mode & 0777);
    if (from < 0 || to < 0 || fd_copy(from, to) < 0)
        return -1;
    return futimens(to, (struct timespec[]){ info->st_mtim, info->st_mtim });
}

static int copy_link(const struct copier *copier, const char *path)
{
    auto_free char *target = file_read_link(copier->tree_fd, path);
    if (!target)
        return -1;
    struct stat info;
    bool leads_into_tree = target[0] == '/' && fstatat(copier->tree_fd, path_from_root(target),
                                                       &info, AT_SYMLINK_NOFOLLOW) == 0;
    auto_free char *moved = xformat("%s%s", leads_into_tree ? copier->root : "", target);
    return symlinkat(moved, copier->root_fd, path);
}

static int copy_entry(void *context, const char *path, const struct stat *info)
{
    const struct copier *copier = context;
    if (!S_ISDIR(info->st_mode) && !S_ISLNK(info->st_mode) && !S_ISREG(info->st_mode))
        return FOLDER_SKIP; /* an overlay's mark for a deleted file */
    int result = S_ISDIR(info->st_mode)
                     ? mkdirat(copier->root_fd, path, (info->st_mode & 0777) | 0700)
                 : S_ISLNK(info->st_mode) ? copy_link(copier, path)
                                          : copy_file(copier, path, info);
    if (result < 0 || fchownat(copier->root_fd, path, copier->config->uid, copier->config->gid,
                               AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    return FOLDER_ENTER;
}

static int copy_home(const struct sandbox_config *config, const char *name, int scratch_fd)
{
    auto_free char *tree = xformat("%s/trees/%s", config->work_dir, name);
    auto_close int tree_fd = folder_open(AT_FDCWD, tree), home_fd = folder_open(scratch_fd, "home");
    return folder_walk(tree_fd, ".", copy_entry, &(struct copier){ config, "", tree_fd, home_fd });
}

int copy_make(const struct sandbox_config *config, const struct sandbox_spec *spec,
              struct error *err)
{
    auto_free char *tree = xformat("%s/trees/%s", config->work_dir, spec->tree);
    auto_free char *root = path_join(spec->scratch, "root");
    auto_close int scratch_fd =
        mkdir(spec->scratch, 0700) < 0 ? -1 : folder_open(AT_FDCWD, spec->scratch);
    static const char *const folders[] = { "root", "home", "tmp" };
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        if (scratch_fd < 0 || mkdirat(scratch_fd, folders[i], 0700) < 0 ||
            fchownat(scratch_fd, folders[i], config->uid, config->gid, 0) < 0)
            return error_set(err, errno, "cannot make the scratch folder %s", spec->scratch);

    auto_close int tree_fd = folder_open(AT_FDCWD, tree), root_fd = folder_open(scratch_fd, "root");
    struct copier copier = { config, root, tree_fd, root_fd };
    /* The folder is handed over last, so that no other test can step in while root writes there. */
    if (folder_walk(tree_fd, ".", copy_entry, &copier) < 0 ||
        (*spec->home && copy_home(config, spec->home, scratch_fd) < 0) ||
        fchown(scratch_fd, config->uid, config->gid) < 0)
        return error_set(err, errno, "cannot copy the test's files to %s", root);
    return fd_take(&scratch_fd);
}
