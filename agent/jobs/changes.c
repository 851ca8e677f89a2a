#include "agent/jobs/changes.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"
#include "base/path.h"
#include "base/path_set.h"
#include "sandbox/view/rename.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

/* Holes travel as zeros and hard links as copies, which cost the test no space but would fill the
 * caller's disk. */
#define HOLES_MAX_BYTES (1LL << 30)
enum {
    NOTES_MAX = 5,
    REMOVED_MAX_BYTES = 256 * 1024 * 1024
};

struct finder {
    const struct job_files *files;
    struct strings *notes;
    struct changes *changes;
    struct path_set returned, leading; /* `leading` holds the folders above those */
    struct path_set linked; /* the numbers of the inodes with several names that have been met */
    int64_t holes_bytes;
    size_t left_out;
    bool is_copy;   /* the folder is a whole copy of the tree, not an overlay's upper folder */
    bool has_stubs; /* it stands in for an upper folder; see sandbox_is_stub() */
    struct path_set removed, removed_from; /* then: what may be deleted, and the folders of that */
    int64_t copied_ns;                     /* a file of the copy with an older ctime is untouched */
    const char *copy_path;
    struct error *err;
};

static bool is_returned(const struct finder *finder, const char *path)
{
    return path_set_covers(&finder->returned, path);
}

static bool leads_to_returned(const struct finder *finder, const char *path)
{
    return path_set_has(&finder->leading, path) || is_returned(finder, path);
}

static void add_returned(struct finder *finder, const char *path)
{
    path_set_add(&finder->returned, path);
    auto_free char *folder = xstrdup(path);
    for (char *slash; (slash = strrchr(folder, '/'));) {
        *slash = 0;
        path_set_add(&finder->leading, folder);
    }
}

static void leave_out(struct finder *finder, const char *path, const char *why)
{
    if (finder->left_out++ < NOTES_MAX)
        strings_format(finder->notes, "%.200s%s was not brought back: %s", path,
                       strlen(path) > 200 ? "..." : "", why);
}

/* What was at the path when the test started, or NULL. */
static const Rrun__Entry *find_old(const struct finder *finder, const char *path)
{
    const Rrun__Entry *entry = tree_lookup(finder->files->tree, path);
    if (!entry)
        entry = demand_client_find(finder->files->client, path, &finder->changes->arena);
    return entry && entry->kind != RRUN__ENTRY__KIND__GONE ? entry : NULL;
}

static void list_old(const struct finder *finder, const char *folder, struct strings *paths)
{
    auto_strings struct strings fetched = { 0 };
    tree_list(finder->files->tree, folder, paths);
    demand_client_list(finder->files->client, folder, &fetched);
    array_each(path, &fetched)
        if (!tree_lookup(finder->files->tree, *path))
            strings_add(paths, *path);
}

static Rrun__Entry *add_change(struct finder *finder, const char *path, Rrun__Entry__Kind kind,
                               const struct stat *info)
{
    Rrun__Entry entry = RRUN__ENTRY__INIT;
    entry.path = bytes_copy(&finder->changes->arena, path);
    entry.kind = kind;
    if (info) {
        entry.mode = info->st_mode & 01777;
        entry.mtime_ns = file_time_ns(info->st_mtim);
        entry.size = S_ISREG(info->st_mode) ? (uint64_t)info->st_size : 0;
    }
    const Rrun__Entry *old = find_old(finder, path);
    if (old && old->kind != RRUN__ENTRY__KIND__FOLDER) {
        entry.before = arena_new(&finder->changes->arena, Rrun__Before, 1);
        rrun__before__init(entry.before);
        entry.before->size = old->size;
        entry.before->mtime_ns = old->mtime_ns;
        if (kind == RRUN__ENTRY__KIND__FILE)
            entry.before->digest = old->digest;
    }
    array_push(&finder->changes->entries, entry);
    return &finder->changes->entries.items[finder->changes->entries.count - 1];
}

static void add_deleted(struct finder *finder, const char *path)
{
    if (!find_old(finder, path) || !leads_to_returned(finder, path))
        return;
    auto_strings struct strings children = { 0 };
    list_old(finder, path, &children);
    array_each(child, &children)
        add_deleted(finder, *child);
    if (is_returned(finder, path))
        add_change(finder, path, RRUN__ENTRY__KIND__GONE, NULL);
}

/* The overlay copies a file up as soon as it is opened for writing. */
static bool is_unchanged(const struct finder *finder, int dir_fd, const char *name,
                         const struct stat *info, const Rrun__Entry *old)
{
    if (!old || old->kind != RRUN__ENTRY__KIND__FILE)
        return false;
    struct object object = entry_object(old);
    if ((info->st_mode & 0777) != (object.mode | 0400) || !object_is_intact(&object, dir_fd, name))
        return false;
    if (file_time_ns(info->st_ctim) < finder->copied_ns)
        return true;
    auto_close int fd = file_open_beneath(dir_fd, name, O_RDONLY | O_NONBLOCK, 0);
    struct digest now;
    return fd >= 0 && digest_of_file(fd, &now) == 0 && digest_equal(&now, &object.digest);
}

static void add_file(struct finder *finder, const char *path, const struct stat *info)
{
    auto_free char *inode = info->st_nlink > 1 ? xformat("%ju", (uintmax_t)info->st_ino) : NULL;
    bool is_further_name = inode && path_set_has(&finder->linked, inode);
    int64_t holes_bytes = LARGER(info->st_size - (is_further_name ? 0 : info->st_blocks * 512), 0);
    if (inode)
        path_set_add(&finder->linked, inode);
    if (holes_bytes > HOLES_MAX_BYTES - finder->holes_bytes) {
        leave_out(finder, path, "the written files have over 1 GiB of holes or hard links");
        return;
    }
    finder->holes_bytes += holes_bytes;
    add_change(finder, path, RRUN__ENTRY__KIND__FILE, info);
}

static void add_link(struct finder *finder, int dir_fd, const char *path, const struct stat *info,
                     const Rrun__Entry *old)
{
    auto_free char *found = file_read_link(dir_fd, path_name(path));
    if (!found)
        return;
    const char *moved = finder->copy_path ? string_after(found, finder->copy_path) : NULL;
    const char *target = moved && *moved == '/' ? moved : found;
    if (!(finder->is_copy || finder->has_stubs) || !old || !string_is(text_of(old->target), target))
        add_change(finder, path, RRUN__ENTRY__KIND__LINK, info)->target =
            bytes_copy(&finder->changes->arena, target);
}

/* Whether the test set an old folder's mtime. Making or removing a name in it sets the mtime and
 * the ctime alike, and not the atime. A copy's folders never had the caller's times. */
static bool was_dated(const struct finder *finder, const struct stat *info, const Rrun__Entry *old)
{
    int64_t mtime_ns = file_time_ns(info->st_mtim);
    return !finder->is_copy && old->mtime_ns && mtime_ns != old->mtime_ns &&
           (mtime_ns != file_time_ns(info->st_ctim) || mtime_ns == file_time_ns(info->st_atim));
}

static void add_folder(struct finder *finder, const char *path, const struct stat *info)
{
    const Rrun__Entry *old = find_old(finder, path);
    mode_t added = finder->is_copy ? 01700 : 0500;
    if (finder->has_stubs && info->st_mtime == SANDBOX_STUB_TIME_S)
        return;
    if (!old || old->kind != RRUN__ENTRY__KIND__FOLDER ||
        ((info->st_mode & 01777) | (finder->is_copy ? added : 0)) != ((old->mode & 01777) | added))
        add_change(finder, path, RRUN__ENTRY__KIND__FOLDER, info);
    else if (was_dated(finder, info, old))
        add_change(finder, path, RRUN__ENTRY__KIND__FOLDER, info)->mode = old->mode;
}

static int scan_folder(struct finder *finder, int dir_fd, const char *path, bool hides_old);

static int scan_subfolder(struct finder *finder, int dir_fd, const char *path,
                          const struct stat *info, bool hides_old)
{
    if (is_returned(finder, path))
        add_folder(finder, path, info);
    bool is_shut = (info->st_mode & 0500) != 0500 && geteuid() != 0 &&
                   fchmodat(dir_fd, path_name(path), 0700, AT_SYMLINK_NOFOLLOW) < 0;
    auto_close int fd =
        is_shut ? -1 : file_open_beneath(dir_fd, path_name(path), O_RDONLY | O_DIRECTORY, 0);
    if (fd < 0)
        return error_set(finder->err, errno, "cannot read %s, which the test wrote", path);
    char flag = 0;
    if (!finder->has_stubs)
        (void)fgetxattr(fd, "user.overlay.opaque", &flag, 1);
    return scan_folder(finder, fd, path, hides_old || flag == 'y');
}

static int scan_entry(struct finder *finder, int dir_fd, const char *path, bool hides_old)
{
    struct stat info;
    if (!leads_to_returned(finder, path) || (path_below(path, "/rrun") && !finder->is_copy))
        return 0;
    if (strlen(path) >= PATH_MAX) {
        leave_out(finder, path, "its path is longer than 4095 bytes");
        return 0;
    }
    if (fstatat(dir_fd, path_name(path), &info, AT_SYMLINK_NOFOLLOW) < 0)
        return error_set(finder->err, errno, "cannot read %s, which the test wrote", path);
    if (finder->has_stubs && sandbox_is_stub(&info))
        return 0;
    const Rrun__Entry *old = find_old(finder, path);
    bool is_folder = S_ISDIR(info.st_mode);
    /* A whiteout is a device node, and like a socket or a FIFO it does not travel. */
    if (old && (is_folder != (old->kind == RRUN__ENTRY__KIND__FOLDER) ||
                (!is_folder && !S_ISREG(info.st_mode) && !S_ISLNK(info.st_mode))))
        add_deleted(finder, path);
    if (is_folder)
        return scan_subfolder(finder, dir_fd, path, &info, hides_old);
    if (S_ISLNK(info.st_mode) && is_returned(finder, path))
        add_link(finder, dir_fd, path, &info, old);
    else if (S_ISREG(info.st_mode) && is_returned(finder, path) &&
             !is_unchanged(finder, dir_fd, path_name(path), &info, old))
        add_file(finder, path, &info);
    return 0;
}

static int scan_folder(struct finder *finder, int dir_fd, const char *path, bool hides_old)
{
    auto_strings struct strings names = { 0 }, old = { 0 };
    if (folder_list(dir_fd, ".", &names) < 0)
        return error_set(finder->err, errno, "cannot list %s, where the test wrote", path);
    array_each(name, &names) {
        if (string_after(*name, RENAME_COPY_PREFIX))
            return error_set(
                finder->err, 0,
                "the sandbox could not finish renaming a folder in %s, so nothing that "
                "the test wrote was brought back\nif it ran out of room, raise --scratch",
                path);
        auto_free char *child = path_join(path, *name);
        if (scan_entry(finder, dir_fd, child, hides_old) < 0)
            return -1;
    }
    if (hides_old || path_set_has(&finder->removed_from, path))
        list_old(finder, path, &old);
    array_each(child, &old) {
        struct stat info;
        if ((hides_old || path_set_has(&finder->removed, *child)) &&
            fstatat(dir_fd, path_name(*child), &info, AT_SYMLINK_NOFOLLOW) < 0 && errno == ENOENT)
            add_deleted(finder, *child);
    }
    return 0;
}

/* A file that was left out may be one of the caller's under a new name, so nothing is deleted then,
 * and what is replaced is kept. An entry that would replace something that was to be deleted is
 * left out as well. */
static void keep_deleted(struct finder *finder)
{
    struct changes *changes = finder->changes;
    struct path_set staying = { 0 };
    array_each(entry, &changes->entries)
        if (entry->kind == RRUN__ENTRY__KIND__GONE)
            path_set_add(&staying, text_of(entry->path));
    size_t kept = 0;
    array_each(entry, &changes->entries) {
        if (entry->before)
            entry->before->keep = true;
        if (!path_set_covers(&staying, text_of(entry->path)))
            changes->entries.items[kept++] = *entry;
        else if (entry->kind != RRUN__ENTRY__KIND__GONE)
            leave_out(finder, text_of(entry->path), "what it replaces is still here");
    }
    path_set_clear(&staying);
    if (kept < changes->entries.count)
        strings_add(finder->notes, "what the test deleted or renamed is still here");
    changes->entries.count = kept;
}

static int read_removed(struct finder *finder)
{
    auto_buffer struct buffer text = { 0 };
    auto_close int scratch_fd = folder_open(finder->files->written_fd, "..");
    auto_close int fd = file_open_beneath(scratch_fd, SANDBOX_REMOVED, O_RDONLY | O_NONBLOCK, 0);
    if (fd < 0 ? errno != ENOENT : fd_read_all(fd, REMOVED_MAX_BYTES, &text) < 0)
        return error_set(finder->err, errno, "cannot read which files the test deleted");
    for (size_t at = 0; at < text.size; at += strlen(text.data + at) + 1) {
        auto_free char *folder = path_parent(text.data + at);
        path_set_add(&finder->removed, text.data + at);
        path_set_add(&finder->removed_from, folder);
    }
    return 0;
}

int changes_find(const struct job_files *files, struct changes *ret, struct strings *notes,
                 struct error *err)
{
    loop_expect_off("listing what a test wrote");
    int folder_fd = files->written_fd;
    if (!files->start->files || !files->start->files->n_returned || folder_fd < 0)
        return 0;
    enum sandbox_level level = (enum sandbox_level)files->start->isolation;
    struct finder finder = { .files = files,
                             .notes = notes,
                             .changes = ret,
                             .is_copy = sandbox_copies_tree(level),
                             .has_stubs = level != SANDBOX_FULL && !sandbox_copies_tree(level),
                             .err = err };
    /* The copy's parent is touched last of all as the copy is made. A test that touched it again
     * could only hide changes of its own that keep a file's size, mode and mtime. */
    struct stat parent;
    auto_free char *own_link = finder.is_copy ? xformat("/proc/self/fd/%d", folder_fd) : NULL;
    auto_free char *copy_path = own_link ? file_read_link(AT_FDCWD, own_link) : NULL;
    if (finder.is_copy && fstatat(folder_fd, "..", &parent, 0) == 0)
        finder.copied_ns = file_time_ns(parent.st_ctim);
    finder.copy_path = copy_path;
    for (size_t i = 0; i < files->start->files->n_returned; i++)
        add_returned(&finder, text_of(files->start->files->returned[i]));
    int result = finder.has_stubs ? read_removed(&finder) : 0;
    result = result ? result : scan_folder(&finder, folder_fd, "/", finder.is_copy);
    path_set_clear(&finder.removed);
    path_set_clear(&finder.removed_from);
    path_set_clear(&finder.returned);
    path_set_clear(&finder.leading);
    path_set_clear(&finder.linked);
    if (finder.left_out)
        keep_deleted(&finder);
    if (finder.left_out > NOTES_MAX)
        strings_format(notes, "and so on for %zu more files", finder.left_out - NOTES_MAX);
    return result;
}

void changes_clear(struct changes *changes)
{
    free(changes->entries.items);
    arena_clear(&changes->arena);
}
