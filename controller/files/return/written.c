#include "controller/files/return/written.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"
#include "base/path.h"
#include "controller/files/find/earlier.h"
#include "controller/files/return/inbound.h"
#include "controller/files/return/scopes.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define KEPT_SUFFIX ".rrun-old"
enum {
    NOTES_MAX = 5,
    KEPT_MAX = 9
};

struct made_folder {
    char *path;
    mode_t mode;
};

struct refusal {
    int64_t mtime_ns;
    UT_hash_handle hh;
};

struct deletion {
    char *path;
    bool is_folder;
    Rrun__Before before;
};

struct written {
    struct scope_check check;
    char *folder;
    int root_fd, parent_fd;
    char *parent;

    struct inbound inbound;
    const Rrun__Entry *entry;
    int file_fd;
    char temporary[32];

    ARRAY(struct made_folder) folders; /* get their modes last, as one may be read-only */
    /* A rename comes as a deletion and a new file, so deletions wait until all has arrived. */
    ARRAY(struct deletion) deletions;
    struct refusal *refusals;
    struct arena arena; /* holds them */
    struct strings notes, placed;
    size_t note_count, failures;
    struct error error;
};

static void fail(struct written *written, int code, const char *path)
{
    if (!written->failures++)
        error_format(&written->error, code, "cannot bring back %s", path);
}

static void note(struct written *written, const char *path, const char *what, const char *why)
{
    if (written->note_count++ < NOTES_MAX)
        strings_format(&written->notes, "%s %s: %s", path, what, why);
}

/* A file is known by its mtime, which a rename keeps. */
static bool was_refused(const struct written *written, int64_t mtime_ns)
{
    struct refusal *refusal;
    HASH_FIND(hh, written->refusals, &mtime_ns, sizeof mtime_ns, refusal);
    return refusal;
}

/* Gives 0. Without `why`, it goes unsaid. */
static int refuse(struct written *written, const char *why)
{
    const Rrun__Entry *entry = written->entry;
    if ((entry->kind == RRUN__ENTRY__KIND__FILE || entry->kind == RRUN__ENTRY__KIND__LINK) &&
        !was_refused(written, entry->mtime_ns)) {
        struct refusal *refusal = arena_new(&written->arena, struct refusal, 1);
        refusal->mtime_ns = entry->mtime_ns;
        HASH_ADD(hh, written->refusals, mtime_ns, sizeof refusal->mtime_ns, refusal);
    }
    if (why)
        note(written, text_of(entry->path), "was not brought back", why);
    return 0;
}

static bool is_allowed(struct written *written, const Rrun__Entry *entry)
{
    const char *path = text_of(entry->path);
    enum ruling ruling = scopes_rule(&written->check, entry);
    auto_free char *parent = path_parent(path);
    if (ruling == RULING_TOO_DEEP)
        refuse(written, entry->kind == RRUN__ENTRY__KIND__FOLDER
                            ? NULL
                            : "it is outside the roots; see --root");
    else if (ruling == RULING_HIDDEN)
        refuse(written,
               fence_hides(&written->check.tree->workspace->fence, parent) ? NULL : "it is hidden");
    else if (ruling == RULING_LEADS_OUT)
        refuse(written, "it is a link that leads out of the workspace");
    else if (ruling == RULING_OUTSIDE && !written->failures++)
        error_format(&written->error, 0, "the runner sent back %s, which is outside the workspace",
                     path);
    return ruling == RULING_ALLOWED;
}

static int open_folder(struct written *written, const char *path, bool make)
{
    if (written->root_fd < 0 &&
        (!written->folder || folder_make(AT_FDCWD, written->folder, 0777) == 0))
        written->root_fd = open(written->folder ? written->folder : "/", O_PATH | O_CLOEXEC);
    if (written->root_fd < 0)
        return -1;
    int fd = file_open_beneath(written->root_fd, path_from_root(path), O_PATH | O_DIRECTORY, 0);
    if (fd >= 0 || errno != ENOENT || !make || !path[1])
        return fd;
    auto_free char *parent = path_parent(path);
    auto_close int parent_fd = open_folder(written, parent, true);
    if (parent_fd < 0 || (mkdirat(parent_fd, path_name(path), 0777) < 0 && errno != EEXIST))
        return -1;
    return file_open_beneath(parent_fd, path_name(path), O_PATH | O_DIRECTORY, 0);
}

static int enter_parent(struct written *written, const char *path, bool make)
{
    char *parent = path_parent(path);
    if (written->parent_fd < 0 || !string_is(parent, written->parent)) {
        fd_close(&written->parent_fd);
        written->parent_fd = open_folder(written, parent, make);
    }
    free(written->parent);
    written->parent = parent;
    return written->parent_fd;
}

static bool is_as_before(const struct stat *info, const Rrun__Before *before)
{
    return before && file_time_ns(info->st_mtim) == before->mtime_ns &&
           (S_ISLNK(info->st_mode) || (uint64_t)info->st_size == before->size);
}

static void apply_deletion(struct written *written, const struct deletion *deletion)
{
    const char *path = deletion->path, *name = path_name(path);
    int dir_fd = enter_parent(written, path, false);
    struct stat info;
    if (dir_fd < 0 || fstatat(dir_fd, name, &info, AT_SYMLINK_NOFOLLOW) < 0) {
        if (errno != ENOENT && errno != ENOTDIR)
            fail(written, errno, path);
    } else if (S_ISREG(info.st_mode) && fence_is_identity(dir_fd, name, (uint64_t)info.st_size)) {
        note(written, path, "was not deleted", "it is hidden");
    } else if (deletion->is_folder ? !S_ISDIR(info.st_mode)
                                   : !is_as_before(&info, &deletion->before)) {
        note(written, path, "was not deleted", "it changed here while the test ran");
    } else if (!deletion->is_folder && was_refused(written, deletion->before.mtime_ns)) {
        note(written, path, "was not deleted", "it seems to have been renamed to one of those");
    } else if (unlinkat(dir_fd, name, deletion->is_folder ? AT_REMOVEDIR : 0) < 0 &&
               errno != ENOTEMPTY && errno != ENOENT) {
        /* A folder stays if it holds something that the test did not see. */
        fail(written, errno, path);
    }
}

/* Whatever a new file or folder displaces comes just before it in the stream. */
static void make_way(struct written *written, const char *path)
{
    size_t first = written->deletions.count;
    if (written->folder || !first || !string_is(written->deletions.items[first - 1].path, path))
        return;
    while (first && path_below(written->deletions.items[first - 1].path, path))
        first--;
    for (size_t i = first; i < written->deletions.count; i++) {
        apply_deletion(written, &written->deletions.items[i]);
        free(written->deletions.items[i].path);
    }
    written->deletions.count = first;
}

static int apply_folder(struct written *written, const Rrun__Entry *entry)
{
    auto_close int fd = open_folder(written, text_of(entry->path), true);
    if (fd < 0)
        return -1;
    /* A result folder must stay removable. */
    mode_t mode = (entry->mode & 01777) | (written->folder ? 0700 : 0);
    array_push(&written->folders, (struct made_folder){ xstrdup(text_of(entry->path)), mode });
    return 0;
}

static void abandon_file(struct written *written)
{
    int cause = errno;
    if (*written->temporary)
        unlinkat(written->parent_fd, written->temporary, 0);
    *written->temporary = 0;
    fd_close(&written->file_fd);
    errno = cause;
}

static bool is_same_file(int dir_fd, const char *one, const char *other)
{
    auto_free char *one_target = file_read_link(dir_fd, one),
                   *other_target = file_read_link(dir_fd, other);
    auto_close int one_fd = file_open_beneath(dir_fd, one, O_RDONLY | O_NONBLOCK, 0),
                   other_fd = file_open_beneath(dir_fd, other, O_RDONLY | O_NONBLOCK, 0);
    struct digest a, b;
    return string_is(one_target, other_target) ||
           (one_fd >= 0 && other_fd >= 0 && digest_of_file(one_fd, &a) == 0 &&
            digest_of_file(other_fd, &b) == 0 && digest_equal(&a, &b));
}

/* What is here now may hold bytes that the test never saw, and meant to add to or leave alone. */
static int keep_if_unseen(struct written *written)
{
    const Rrun__Entry *entry = written->entry;
    const char *name = path_name(text_of(entry->path));
    int dir_fd = written->parent_fd;
    struct stat info;
    if (written->folder || fstatat(dir_fd, name, &info, AT_SYMLINK_NOFOLLOW) < 0 || !info.st_size ||
        is_as_before(&info, entry->before) || is_same_file(dir_fd, name, written->temporary))
        return 0;
    auto_free char *kept = xformat("%.240s" KEPT_SUFFIX, name);
    for (int i = 2; i <= KEPT_MAX && fstatat(dir_fd, kept, &info, AT_SYMLINK_NOFOLLOW) == 0; i++) {
        free(kept);
        kept = xformat("%.240s" KEPT_SUFFIX "%d", name, i);
    }
    auto_free char *what = xformat("was replaced, and yours is now %s", kept);
    note(written, text_of(entry->path), what,
         entry->before ? "it changed here while the test ran" : "the test had not seen it");
    return renameat(dir_fd, name, dir_fd, kept);
}

/* Files appear by rename, so a stream that is cut leaves the old one whole, and a hard link to a
 * file elsewhere is not written through. */
static int put_in_place(struct written *written)
{
    const Rrun__Entry *entry = written->entry;
    const char *path = text_of(entry->path);
    struct timespec mtime = file_time_from_ns(entry->mtime_ns), now = { .tv_nsec = UTIME_NOW };
    (void)utimensat(written->parent_fd, written->temporary, (struct timespec[]){ now, mtime },
                    AT_SYMLINK_NOFOLLOW);
    mode_t mode = (entry->mode & 0777) | (written->folder ? 0400 : 0);
    if ((written->file_fd >= 0 &&
         (fchmod(written->file_fd, mode) < 0 || close(fd_take(&written->file_fd)) < 0)) ||
        keep_if_unseen(written) < 0 ||
        renameat(written->parent_fd, written->temporary, written->parent_fd, path_name(path)) < 0)
        return -1;
    *written->temporary = 0;
    if (!written->folder)
        strings_add(&written->placed, path);
    return 0;
}

static int begin_file(struct written *written, const Rrun__Entry *entry)
{
    const char *path = text_of(entry->path);
    int dir_fd = enter_parent(written, path, true);
    struct stat old;
    if (dir_fd < 0)
        return -1;
    bool exists = fstatat(dir_fd, path_name(path), &old, AT_SYMLINK_NOFOLLOW) == 0;
    if (exists && !S_ISREG(old.st_mode) && !S_ISLNK(old.st_mode))
        return refuse(written, "a folder or a special file is in its place");
    if (exists && fence_is_identity(dir_fd, path_name(path), (uint64_t)old.st_size))
        return refuse(written, "it is hidden");
    snprintf(written->temporary, sizeof written->temporary, ".rrun-%s", random_hex(16).text);
    if (entry->kind == RRUN__ENTRY__KIND__LINK)
        return symlinkat(text_of(entry->target), dir_fd, written->temporary) < 0
                   ? -1
                   : put_in_place(written);
    written->file_fd =
        openat(dir_fd, written->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (written->file_fd < 0)
        return -1;
    if (exists && fchown(written->file_fd, old.st_uid, old.st_gid) < 0)
        errno = 0; /* only root can keep another's ownership */
    return entry->size ? 0 : put_in_place(written);
}

static void on_entry(void *context, const Rrun__Entry *entry)
{
    struct written *written = context;
    const char *path = text_of(entry->path);
    written->entry = entry;
    if (!is_allowed(written, entry))
        return;
    if (entry->kind == RRUN__ENTRY__KIND__GONE) {
        array_push(
            &written->deletions,
            (struct deletion){ xstrdup(path), !entry->before,
                               entry->before ? *entry->before : (Rrun__Before)RRUN__BEFORE__INIT });
        return;
    }
    make_way(written, path);
    if ((entry->kind == RRUN__ENTRY__KIND__FOLDER ? apply_folder : begin_file)(written, entry) <
        0) {
        fail(written, errno, path);
        abandon_file(written);
    }
}

static void on_content(void *context, const void *data, size_t size, bool is_last)
{
    struct written *written = context;
    if (written->file_fd >= 0 && (fd_write_all(written->file_fd, data, size) < 0 ||
                                  (is_last && put_in_place(written) < 0))) {
        fail(written, errno, text_of(written->entry->path));
        abandon_file(written);
    }
}

struct written *written_new(const struct tree *tree, const char *folder)
{
    struct written *written = xalloc(sizeof *written);
    *written = (struct written){ .check = { .tree = tree, .in_place = !folder },
                                 .folder = folder ? xstrdup(folder) : NULL,
                                 .inbound = { on_entry, on_content, written },
                                 .root_fd = -1,
                                 .parent_fd = -1,
                                 .file_fd = -1 };
    return written;
}

bool written_add(struct written *written, const void *data, size_t size)
{
    loop_expect_off("writing a test's files");
    if (inbound_add(&written->inbound, data, size))
        return true;
    written->failures++;
    error_format(&written->error, 0, "the runner sent a malformed list of written files");
    return false;
}

static void save_deleted(struct written *written)
{
    auto_free char *path = path_join(written->folder, DELETED_LIST_NAME);
    auto_buffer struct buffer text = { 0 };
    buffer_add_text(&text, DELETED_LIST_HEADER);
    array_each(deletion, &written->deletions)
        buffer_add_field(&text, deletion->path);
    if (folder_make(AT_FDCWD, written->folder, 0777) < 0 ||
        file_replace(path, text.data, text.size, 0644) < 0)
        fail(written, errno, path);
}

static void finish_deletions(struct written *written, struct strings *notes)
{
    if (written->folder) {
        save_deleted(written);
    } else if (written->failures) {
        strings_add(notes, "what the test deleted or renamed is still here");
    } else {
        array_each(deletion, &written->deletions)
            apply_deletion(written, deletion);
    }
}

int written_finish(struct written *written, bool is_whole, struct strings *notes, struct error *err)
{
    if ((!is_whole || !inbound_is_between_entries(&written->inbound)) && !written->failures) {
        written->failures = 1;
        error_format(&written->error, 0, "the files that the test wrote were cut short");
    }
    abandon_file(written);
    if (written->deletions.count)
        finish_deletions(written, notes);
    for (size_t i = written->folders.count; i--;) {
        const struct made_folder *folder = &written->folders.items[i];
        auto_close int fd = file_open_beneath(written->root_fd, path_from_root(folder->path),
                                              O_RDONLY | O_DIRECTORY, 0);
        struct stat info;
        if (fd >= 0 && fstat(fd, &info) == 0)
            (void)fchmod(fd, folder->mode | (info.st_mode & S_ISGID));
    }
    strings_add_all(notes, &written->notes);
    if (written->note_count > NOTES_MAX)
        strings_format(notes, "and so on for %zu more files", written->note_count - NOTES_MAX);
    if (!written->failures)
        return 0;
    *err = written->error;
    return written->failures > 1 ? error_hint(err, "%zu more files failed", written->failures - 1)
                                 : -1;
}

const struct strings *written_placed(const struct written *written)
{
    return &written->placed;
}

void written_free(struct written *written)
{
    if (!written)
        return;
    abandon_file(written);
    fd_close(&written->root_fd);
    fd_close(&written->parent_fd);
    array_each(folder, &written->folders)
        free(folder->path);
    free(written->folders.items);
    array_each(deletion, &written->deletions)
        free(deletion->path);
    free(written->deletions.items);
    HASH_CLEAR(hh, written->refusals);
    arena_clear(&written->arena);
    path_set_clear(&written->check.new_folders);
    strings_clear(&written->placed);
    strings_clear(&written->notes);
    inbound_clear(&written->inbound);
    free(written->parent);
    free(written->folder);
    free(written);
}
