#include "sandbox/paths/upper.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <unistd.h>

#define STUB "stub" /* in the scratch folder */

static const struct timespec stub_times[] = { { SANDBOX_STUB_TIME_S, 0 },
                                              { SANDBOX_STUB_TIME_S, 0 } };

int upper_make_scratch(const struct sandbox_config *config, const struct sandbox_spec *spec,
                       struct error *err)
{
    /* The folder is handed over last, so that no other test can step in while root writes there. */
    auto_close int fd = mkdir(spec->scratch, 0700) < 0 ? -1 : folder_open(AT_FDCWD, spec->scratch);
    if (fd < 0 || mkdirat(fd, "root", 0755) < 0 ||
        fchownat(fd, "root", config->uid, config->gid, 0) < 0 ||
        fchown(fd, config->uid, config->gid) < 0)
        return error_set(err, errno, "cannot make the scratch folder %s", spec->scratch);
    return fd_take(&fd);
}

/* A folder in which rrun adds names, and which must not show that. */
struct folder_visit {
    int fd;
    struct stat before;
};

static int visit_begin(struct upper *upper, const char *path, struct folder_visit *visit)
{
    int error = upper_place(upper, path);
    if (error)
        return error;
    visit->fd = file_open_beneath(upper->fd, path_from_root(path), O_RDONLY | O_DIRECTORY, 0);
    if (visit->fd < 0 || fstat(visit->fd, &visit->before) < 0)
        return errno;
    return (visit->before.st_mode & 0300) == 0300 || fchmod(visit->fd, 0700) == 0 ? 0 : errno;
}

static void visit_end(struct folder_visit *visit)
{
    const struct stat *before = &visit->before;
    if (before->st_mode && (before->st_mode & 0300) != 0300)
        (void)fchmod(visit->fd, before->st_mode & 07777);
    if (before->st_mode)
        (void)futimens(visit->fd, (struct timespec[]){ before->st_atim, before->st_mtim });
    fd_close(&visit->fd);
}
#define auto_visit __attribute__((cleanup(visit_end)))

/* Stubs are names of one file, which is cheaper than a file for each. That is made anew when it has
 * as many names as the file system allows. */
static int make_stub(const struct upper *upper, int folder_fd, const char *name)
{
    if (linkat(upper->scratch_fd, STUB, folder_fd, name, 0) == 0)
        return 0;
    if (mknodat(folder_fd, name, SANDBOX_STUB_MODE, 0) < 0 ||
        utimensat(folder_fd, name, stub_times, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    (void)unlinkat(upper->scratch_fd, STUB, 0);
    (void)!linkat(folder_fd, name, upper->scratch_fd, STUB, 0);
    return 0;
}

static int take_times(const struct upper *upper, const struct lower_entry *entry, int folder_fd,
                      const char *name)
{
    struct stat info = { .st_mtim = stub_times[0] };
    if (entry->layer != LOWER_FRAME)
        (void)fstatat(lower_layer_fd(upper->lower, entry->layer), path_from_root(entry->path),
                      &info, AT_SYMLINK_NOFOLLOW);
    return utimensat(folder_fd, name, (struct timespec[]){ info.st_mtim, info.st_mtim },
                     AT_SYMLINK_NOFOLLOW);
}

static int place_in(const struct upper *upper, int folder_fd, struct lower_entry *entry)
{
    const char *name = path_name(entry->path);
    if (entry->is_placed || !entry->mode)
        return 0;
    int result = S_ISDIR(entry->mode)   ? mkdirat(folder_fd, name, entry->mode & 07777)
                 : S_ISLNK(entry->mode) ? symlinkat(entry->target, folder_fd, name)
                                        : make_stub(upper, folder_fd, name);
    if (result < 0 && errno != EEXIST)
        return errno;
    if (result == 0 && !S_ISREG(entry->mode))
        (void)take_times(upper, entry, folder_fd, name);
    entry->is_placed = true;
    return 0;
}

int upper_place(struct upper *upper, const char *path)
{
    struct lower_entry *entry = lower_recall(upper->lower, path);
    if (!entry || entry->is_placed)
        return 0;
    auto_free char *parent = path_parent(path);
    auto_visit struct folder_visit visit = { -1 };
    int error = visit_begin(upper, parent, &visit);
    return error ? error : place_in(upper, visit.fd, entry);
}

int upper_place_children(struct upper *upper, const char *path)
{
    struct lower_entry *folder = lower_recall(upper->lower, path);
    if (!folder || folder->is_listed || !S_ISDIR(folder->mode))
        return 0;
    auto_strings struct strings paths = { 0 }, files = { 0 };
    auto_visit struct folder_visit visit = { -1 };
    int error = lower_list(upper->lower, folder, &paths, &files);
    error = error ? error : visit_begin(upper, path, &visit);
    for (size_t i = 0; i < files.count && !error; i++)
        if (make_stub(upper, visit.fd, path_name(files.items[i])) < 0 && errno != EEXIST)
            error = errno;
    for (size_t i = 0; i < paths.count && !error; i++) {
        struct lower_entry *child;
        error = lower_find(upper->lower, paths.items[i], SANDBOX_WANT_NAME, &child);
        error = error ? error : place_in(upper, visit.fd, child);
    }
    for (size_t i = 0; i < upper->beneath->count && !error; i += 2) {
        const char *name = path_below(upper->beneath->items[i], path);
        if (name && path_is_name(name))
            (void)make_stub(upper, visit.fd, name);
    }
    folder->is_listed = !error;
    return error;
}

/* It is written in place: before Linux 5.19, Landlock lets no file move to another folder. No call
 * that takes a path is answered meanwhile. */
static int write_copy(int folder_fd, const char *name, int source_fd, bool has_content)
{
    struct stat info;
    (void)unlinkat(folder_fd, name, 0);
    auto_close int fd = file_open_beneath(folder_fd, name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (fd >= 0 && fstat(source_fd, &info) == 0 && (!has_content || fd_copy(source_fd, fd) == 0) &&
        fchmod(fd, info.st_mode & 0777) == 0 &&
        futimens(fd, (struct timespec[]){ info.st_mtim, info.st_mtim }) == 0)
        return fd_take(&fd);
    int error = errno;
    (void)unlinkat(folder_fd, name, 0);
    errno = error;
    return -1;
}

static bool stands_for_lower(const struct upper *upper, const struct lower_entry *entry)
{
    struct stat info;
    return !entry->is_placed ||
           (fstatat(upper->fd, path_from_root(entry->path), &info, AT_SYMLINK_NOFOLLOW) == 0 &&
            sandbox_is_stub(&info));
}

int upper_place_copy(struct upper *upper, const char *path, bool has_content)
{
    struct lower_entry *entry = lower_recall(upper->lower, path);
    if (!entry || !S_ISREG(entry->mode))
        return upper_place(upper, path);
    if (!stands_for_lower(upper, entry))
        return 0;
    auto_free char *parent = path_parent(path);
    auto_visit struct folder_visit visit = { -1 };
    int error = lower_find(upper->lower, path,
                           has_content ? SANDBOX_WANT_CONTENT : SANDBOX_WANT_DIGEST, &entry);
    if (error || (error = visit_begin(upper, parent, &visit)))
        return error;
    auto_close int source_fd = lower_open_entry(upper->lower, entry, O_RDONLY);
    if (source_fd < 0)
        return errno;
    entry->may_have_changed = true;
    auto_close int fd = write_copy(visit.fd, path_name(path), source_fd, has_content);
    error = fd < 0 ? errno : 0;
    entry->is_placed = !error || make_stub(upper, visit.fd, path_name(path)) == 0;
    return error;
}

void upper_drop_copy(struct upper *upper, const char *path)
{
    auto_free char *parent = path_parent(path);
    auto_visit struct folder_visit visit = { -1 };
    if (visit_begin(upper, parent, &visit) == 0 && unlinkat(visit.fd, path_name(path), 0) == 0)
        lower_recall(upper->lower, path)->is_placed =
            make_stub(upper, visit.fd, path_name(path)) == 0;
}

int upper_note_removal(struct upper *upper, const char *path)
{
    struct lower_entry *entry = lower_recall(upper->lower, path);
    if (!entry || entry->is_removed)
        return 0;
    entry->may_have_changed = true;
    if (upper->removed_fd < 0)
        upper->removed_fd = file_open_beneath(upper->scratch_fd, SANDBOX_REMOVED,
                                              O_WRONLY | O_CREAT | O_EXCL, 0600);
    off_t end = lseek(upper->removed_fd, 0, SEEK_END);
    entry->is_removed = end >= 0 && fd_write_all(upper->removed_fd, path, strlen(path) + 1) == 0;
    if (entry->is_removed)
        return 0;
    (void)!ftruncate(upper->removed_fd, end);
    return ENOSPC;
}

int upper_place_whole(struct upper *upper, const char *path)
{
    struct lower_entry *entry = lower_recall(upper->lower, path);
    if (!entry)
        return 0;
    auto_strings struct strings children = { 0 };
    int error = S_ISDIR(entry->mode) ? lower_fetch_whole(upper->lower, entry) : 0;
    error = error ? error : upper_place_copy(upper, path, true);
    error = error ? error : upper_place_children(upper, path);
    if (!error && S_ISDIR(entry->mode))
        error = lower_list(upper->lower, entry, &children, NULL);
    for (size_t i = 0; i < children.count && !error; i++)
        error = upper_place_whole(upper, children.items[i]);
    return error ? error : upper_note_removal(upper, path);
}

int upper_copy_aside(struct upper *upper, const char *path, int source_fd)
{
    auto_free char *copy = xformat(UPPER_ASIDE "%s", path), *folder = path_parent(copy);
    auto_close int folder_fd = folder_make(upper->scratch_fd, folder, 0700) < 0
                                   ? -1
                                   : file_open_beneath(upper->scratch_fd, folder, O_PATH, 0);
    return folder_fd < 0 ? -1 : write_copy(folder_fd, path_name(path), source_fd, true);
}
