#include "controller/files/return/transaction.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "controller/files/find/earlier.h"
#include "controller/files/return/cursor.h"
#include "controller/files/return/merge.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define KEPT_SUFFIX ".rrun-old"
#define CHANGED_HERE "it changed here while the test ran"
#define NOT_ALL_BACK "not all files came back"

struct change {
    const char *path, *parent;
    mode_t mode;
    int64_t mtime_ns;
    const Rrun__Before *before; /* NULL for a folder, and if the test saw nothing there */
    struct staged *staged;      /* NULL for a folder and a deletion */
    struct stat found;          /* what a replacement found in its place */
    const char *kept_from;      /* for the deletion of a second name: the first */
    bool is_over;               /* it has failed, or was appended in place */
    UT_hash_handle hh;
};

struct transaction {
    const struct workspace *workspace;
    const char *folder;
    struct staging *staging;
    struct mishaps *mishaps;
    struct cursor cursor;
    ARRAY(struct change *) additions, replacements, deletions;
    struct change *deletions_by_path; /* as the test named them */
    struct strings unsynced;          /* folders with new names in them; may repeat */
    struct strings *placed;
    struct arena arena;
};

struct transaction *transaction_new(const struct workspace *workspace, const char *folder,
                                    struct staging *staging, struct mishaps *mishaps)
{
    struct transaction *transaction = xalloc(sizeof *transaction);
    *transaction = (struct transaction){ workspace, folder, staging, mishaps,
                                         cursor_below(folder ? folder : "/") };
    return transaction;
}

static void set_path(struct transaction *transaction, struct change *change, const char *path)
{
    auto_free char *parent = path_parent(path);
    change->path = arena_strdup(&transaction->arena, path);
    change->parent = arena_strdup(&transaction->arena, parent);
}

static struct change *new_change(struct transaction *transaction, const char *path,
                                 const Rrun__Before *before)
{
    struct arena *arena = &transaction->arena;
    struct change *change = arena_new(arena, struct change, 1);
    set_path(transaction, change, path);
    if (before) {
        Rrun__Before *copy = arena_copy(arena, before, sizeof *before);
        copy->digest.data = arena_copy(arena, before->digest.data, before->digest.len);
        change->before = copy;
    }
    return change;
}

void transaction_add(struct transaction *transaction, const Rrun__Entry *entry,
                     struct staged *staged)
{
    struct change *change = new_change(transaction, text_of(entry->path), entry->before);
    change->mode = entry->mode;
    change->mtime_ns = entry->mtime_ns;
    change->staged = staged;
    if (entry->kind != RRUN__ENTRY__KIND__GONE) {
        array_push(&transaction->additions, change);
        return;
    }
    array_push(&transaction->deletions, change);
    HASH_ADD_KEYPTR(hh, transaction->deletions_by_path, change->path, strlen(change->path), change);
}

static void fail(struct transaction *transaction, struct change *change)
{
    change->is_over = true;
    mishaps_fail(transaction->mishaps, change->path);
}

static void mark_unsynced(struct transaction *transaction, const char *folder)
{
    struct strings *unsynced = &transaction->unsynced;
    if (!unsynced->count || !string_is(unsynced->items[unsynced->count - 1], folder))
        strings_add(unsynced, folder);
}

/* Puts all that has been done so far on the disk. */
static int sync_all(struct transaction *transaction)
{
    auto_strings struct strings folders = transaction->unsynced;
    transaction->unsynced = (struct strings){ 0 };
    cursor_leave(&transaction->cursor); /* so that no other call waits for this */
    if (staging_seal(transaction->staging, true) < 0)
        return -1;
    strings_sort(&folders);
    array_each(folder, &folders)
        if (!string_is(*folder, transaction->cursor.path) &&
            cursor_enter(&transaction->cursor, *folder) >= 0 &&
            cursor_sync(&transaction->cursor) < 0)
            return -1;
    return 0;
}

/* Gives the folder's descriptor once it is this call's turn there. */
static int enter(struct transaction *transaction, const char *folder, bool makes)
{
    struct cursor *cursor = &transaction->cursor;
    if (cursor_enter(cursor, folder) < 0) {
        if (errno != ENOENT || !makes || !folder[1])
            return -1;
        auto_free char *parent = path_parent(folder);
        mark_unsynced(transaction, parent);
        if (enter(transaction, parent, true) < 0 ||
            (mkdirat(cursor->fd, path_name(folder), 0777) < 0 && errno != EEXIST) ||
            cursor_enter(cursor, folder) < 0)
            return -1;
    }
    return transaction->folder || cursor_take_turn(cursor, transaction->workspace) == 0 ? cursor->fd
                                                                                        : -1;
}

/* Zeroes `ret` if nothing is there. */
static int look(int dir_fd, const char *name, struct stat *ret)
{
    *ret = (struct stat){ 0 };
    return fstatat(dir_fd, name, ret, AT_SYMLINK_NOFOLLOW) < 0 && errno != ENOENT ? -1 : 0;
}

static bool is_as_before(const struct stat *info, const Rrun__Before *before)
{
    return before && file_time_ns(info->st_mtim) == before->mtime_ns &&
           (S_ISLNK(info->st_mode) || (uint64_t)info->st_size == before->size);
}

static void set_mtime(int fd, const struct change *change)
{
    struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, file_time_from_ns(change->mtime_ns) };
    (void)futimens(fd, times);
}

static bool is_identity(int dir_fd, const char *name, const struct stat *info)
{
    return S_ISREG(info->st_mode) && fence_is_identity(dir_fd, name, (uint64_t)info->st_size);
}

/* Why the file's bytes may be in no file that came back, or NULL. */
static const char *why_stranded(const struct transaction *transaction, const Rrun__Before *before)
{
    if (transaction->mishaps->failure_count || (before && before->keep))
        return NOT_ALL_BACK;
    return before && mishaps_has_refused(transaction->mishaps, before->mtime_ns)
               ? "it seems to have been renamed to one of those"
               : NULL;
}

/* Why what is there now is not what the test deleted, or NULL. */
static const char *why_not_deleted(const struct change *deletion, int dir_fd, const char *name,
                                   const struct stat *info)
{
    if (is_identity(dir_fd, name, info))
        return "it is hidden";
    return (deletion->before ? is_as_before(info, deletion->before) : S_ISDIR(info->st_mode))
               ? NULL
               : CHANGED_HERE;
}

/* The first of NAME.rrun-old, NAME.rrun-old2 and so on that is free, as a path. */
static char *choose_kept_path(const struct change *change, int dir_fd)
{
    for (unsigned number = 1;; number++) {
        auto_free char *name =
            xformat("%.240s" KEPT_SUFFIX "%.0u", path_name(change->path), number > 1 ? number : 0);
        struct stat info;
        if (fstatat(dir_fd, name, &info, AT_SYMLINK_NOFOLLOW) < 0)
            return path_join(change->parent, name);
    }
}

static void note_kept(struct transaction *transaction, const char *path, const char *kept_path,
                      const char *why)
{
    auto_free char *what = xformat("was replaced, and yours is now %s", path_name(kept_path));
    mishaps_note(transaction->mishaps, path, what, why);
}

/* Step 1: what takes a free name. */

struct doomed_folder {
    struct transaction *transaction;
    const char *parent;
    int parent_fd;
    ARRAY(struct change *) deletions;
};

static int collect_deletion(void *context, const char *name, const struct stat *info)
{
    struct doomed_folder *doomed = context;
    auto_free char *path = path_join(doomed->parent, name);
    struct change *deletion;
    HASH_FIND_STR(doomed->transaction->deletions_by_path, path, deletion);
    if (!deletion || deletion->kept_from ||
        why_not_deleted(deletion, doomed->parent_fd, name, info))
        return -1;
    array_push(&doomed->deletions, deletion);
    return FOLDER_ENTER;
}

/* For a file that becomes a folder, or the reverse. The old one waits for step 3 under a second
 * name. It stays where it is unless the test deleted all of it, since a hidden file must not get a
 * name that is not hidden. Zeroes `change->found` if the name is now free. */
static int set_aside(struct transaction *transaction, struct change *change, int dir_fd)
{
    const char *name = path_name(change->path);
    struct doomed_folder doomed = { transaction, change->parent, dir_fd };
    bool is_doomed = collect_deletion(&doomed, name, &change->found) >= 0 &&
                     (!S_ISDIR(change->found.st_mode) ||
                      folder_walk(dir_fd, name, collect_deletion, &doomed) == 0);
    auto_free struct change **deletions = doomed.deletions.items;
    if (!is_doomed)
        return 0;
    auto_free char *kept = choose_kept_path(change, dir_fd);
    if (renameat(dir_fd, name, dir_fd, path_name(kept)) < 0)
        return -1;
    deletions[0]->kept_from = change->path;
    array_each(deletion, &doomed.deletions) {
        auto_free char *path = xformat("%s%s", kept, (*deletion)->path + strlen(change->path));
        set_path(transaction, *deletion, path);
    }
    change->found = (struct stat){ 0 };
    return cursor_sync(&transaction->cursor);
}

static int put_in_place(struct transaction *transaction, const struct change *change, int dir_fd)
{
    if (staging_move(change->staged, dir_fd, path_name(change->path)) < 0)
        return -1;
    mark_unsynced(transaction, change->parent);
    if (!transaction->folder)
        strings_add(transaction->placed, change->path);
    return 0;
}

static int add_folder(struct transaction *transaction, const struct change *change, int dir_fd)
{
    if (S_ISDIR(change->found.st_mode))
        return 0;
    mark_unsynced(transaction, change->parent);
    return mkdirat(dir_fd, path_name(change->path), (change->mode & 0777) | 0700);
}

static int add(struct transaction *transaction, struct change *change)
{
    const char *name = path_name(change->path);
    const struct stat *found = &change->found;
    int dir_fd = enter(transaction, change->parent, true);
    if (dir_fd < 0 || look(dir_fd, name, &change->found) < 0)
        return -1;
    bool changes_kind = found->st_mode && S_ISDIR(found->st_mode) != !change->staged;
    if (changes_kind && set_aside(transaction, change, dir_fd) < 0)
        return -1;
    if (!change->staged)
        return add_folder(transaction, change, dir_fd);
    const char *obstacle = found->st_mode && !S_ISREG(found->st_mode) && !S_ISLNK(found->st_mode)
                               ? "a folder or a special file is in its place"
                           : is_identity(dir_fd, name, found) ? "it is hidden"
                                                              : NULL;
    if (obstacle)
        mishaps_refuse(transaction->mishaps, change->path, change->mtime_ns, obstacle);
    else if (found->st_mode && !transaction->folder)
        array_push(&transaction->replacements, change);
    else
        return put_in_place(transaction, change, dir_fd);
    return 0;
}

/* Step 2: replacements. */

static int copy_here(const struct versions *versions, int out_fd)
{
    return fd_copy(versions->here_fd, out_fd);
}

/* The caller seals it. */
static struct staged *stage_made(struct transaction *transaction, const struct change *change,
                                 merge_function *make, const struct versions *versions, mode_t mode,
                                 struct timespec mtime)
{
    int fd;
    struct staged *staged = staging_begin_file(transaction->staging, change->parent, &fd);
    return staged && make(versions, fd) == 0 &&
                   staging_end_file(staged, mode & 0777, mtime, &change->found) == 0
               ? staged
               : NULL;
}

/* Some file systems have no hard links, and Linux allows none to some files of other users. */
static int link_or_copy(struct transaction *transaction, const struct change *change, int dir_fd,
                        const char *kept_name)
{
    const char *name = path_name(change->path);
    if (linkat(dir_fd, name, dir_fd, kept_name, 0) == 0)
        return 0;
    if (errno != EPERM && errno != EOPNOTSUPP && errno != EMLINK)
        return -1;
    const struct stat *found = &change->found;
    auto_free char *target = file_read_link(dir_fd, name);
    auto_close int fd = target ? -1 : file_open_beneath(dir_fd, name, O_RDONLY | O_NONBLOCK, 0);
    struct staged *copy = NULL;
    if (target)
        copy = staging_add_link(transaction->staging, change->parent, target,
                                file_time_ns(found->st_mtim));
    else if (fd >= 0)
        copy = stage_made(transaction, change, copy_here, &(struct versions){ .here_fd = fd },
                          found->st_mode, found->st_mtim);
    return copy && staging_seal(transaction->staging, true) == 0
               ? staging_move(copy, dir_fd, kept_name)
               : -1;
}

/* Gives the file a second name: for good if there is a reason `why`, else until step 3. */
static int keep(struct transaction *transaction, const struct change *change, int dir_fd,
                const char *why)
{
    auto_free char *kept = choose_kept_path(change, dir_fd);
    if (link_or_copy(transaction, change, dir_fd, path_name(kept)) < 0)
        return -1;
    if (why) {
        note_kept(transaction, change->path, kept, why);
    } else {
        struct change *deletion = new_change(transaction, kept, change->before);
        deletion->kept_from = change->path;
        array_push(&transaction->deletions, deletion);
    }
    return 1;
}

static int secure_seen(struct transaction *transaction, const struct change *change, int dir_fd)
{
    const char *why = why_stranded(transaction, change->before);
    /* If it is the only one, wherever its bytes went was put in place in step 1. */
    if (!why && transaction->replacements.count == 1)
        return 0;
    auto_close int written_fd = staging_open(change->staged);
    return written_fd >= 0 && merge_starts_as_before(written_fd, change->before)
               ? 0
               : keep(transaction, change, dir_fd, why);
}

/* A file that only grew stays the same file, or a program here that has it open, such as a shell
 * with `>> log`, would write on into one without a name. Ends the change if it can be made so. */
static int try_append(struct transaction *transaction, struct change *change, int dir_fd)
{
    const struct stat *found = &change->found;
    if (!S_ISREG(found->st_mode) || found->st_nlink > 1 || (found->st_mode ^ change->mode) & 0777)
        return 0;
    auto_buffer struct buffer appended = { 0 };
    auto_close int written_fd = staging_open(change->staged), fd = -1;
    if (written_fd >= 0 && merge_read_appended(written_fd, change->before, &appended))
        fd = file_open_beneath(dir_fd, path_name(change->path), O_RDWR | O_APPEND | O_NONBLOCK, 0);
    bool is_unchanged = is_as_before(found, change->before);
    if (fd < 0 || !(is_unchanged || merge_starts_as_before(fd, change->before)))
        return 0;
    off_t end = lseek(fd, 0, SEEK_END);
    if (fd_write_all(fd, appended.data, appended.size) < 0) {
        int cause = errno;
        if (ftruncate(fd, end) == 0)
            errno = cause;
        return -1;
    }
    if (is_unchanged)
        set_mtime(fd, change);
    change->is_over = true;
    strings_add(transaction->placed, change->path);
    return staging_add_changed(transaction->staging, change->parent, fd_take(&fd));
}

/* Sees to it that replacing the file loses nothing. Gives 1 if that took a second name. */
static int secure(struct transaction *transaction, struct change *change, int dir_fd)
{
    const char *name = path_name(change->path);
    if (look(dir_fd, name, &change->found) < 0 || try_append(transaction, change, dir_fd) < 0)
        return -1;
    if (change->is_over || !change->found.st_size)
        return 0;
    if (is_as_before(&change->found, change->before))
        return secure_seen(transaction, change, dir_fd);
    auto_free char *target = file_read_link(dir_fd, name);
    auto_close int here_fd = file_open_beneath(dir_fd, name, O_RDONLY | O_NONBLOCK, 0),
                   written_fd = staging_open(change->staged);
    struct versions versions = { change->before, here_fd, written_fd, change->path };
    merge_function *merge = here_fd >= 0 && written_fd >= 0 ? merge_find(&versions) : NULL;
    if (merge)
        change->staged = stage_made(transaction, change, merge, &versions, change->mode,
                                    (struct timespec){ .tv_nsec = UTIME_NOW });
    buffer_clear(&versions.sum);
    if (merge)
        return change->staged ? 0 : -1;
    if (string_is(target, staging_link_target(change->staged)) || merge_are_equal(&versions))
        return 0;
    return keep(transaction, change, dir_fd,
                change->before ? CHANGED_HERE : "the test had not seen it");
}

/* Programs other than rrun take no turns, and one may have written while the disk was synced. */
static int replace(struct transaction *transaction, struct change *change, int dir_fd)
{
    struct stat then = change->found, *now = &change->found;
    if (look(dir_fd, path_name(change->path), now) < 0)
        return -1;
    bool has_changed = now->st_ino != then.st_ino || now->st_size != then.st_size ||
                       file_time_ns(now->st_mtim) != file_time_ns(then.st_mtim);
    if (has_changed && now->st_size && keep(transaction, change, dir_fd, CHANGED_HERE) < 0)
        return -1;
    return put_in_place(transaction, change, dir_fd);
}

/* The changes are all in one folder, and share one turn and one sync. */
static void replace_in_folder(struct transaction *transaction, struct change **changes,
                              size_t count)
{
    int dir_fd = enter(transaction, changes[0]->parent, true);
    bool has_kept = false;
    for (size_t i = 0; i < count; i++) {
        int result = dir_fd < 0 ? -1 : secure(transaction, changes[i], dir_fd);
        if (result < 0)
            fail(transaction, changes[i]);
        has_kept |= result > 0;
    }
    bool is_safe = staging_seal(transaction->staging, true) == 0 &&
                   (!has_kept || cursor_sync(&transaction->cursor) == 0);
    for (size_t i = 0; i < count; i++)
        if (!changes[i]->is_over && (!is_safe || replace(transaction, changes[i], dir_fd) < 0))
            fail(transaction, changes[i]);
}

static int compare_places(const void *a, const void *b)
{
    const struct change *left = *(struct change *const *)a, *right = *(struct change *const *)b;
    int order = strcmp(left->parent, right->parent);
    return order ? order : strcmp(left->path, right->path);
}

static void replace_all(struct transaction *transaction)
{
    array_sort(&transaction->replacements, compare_places);
    struct change **changes = transaction->replacements.items;
    size_t count = transaction->replacements.count;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && string_is(changes[end]->parent, changes[first]->parent))
            end++;
        replace_in_folder(transaction, changes + first, end - first);
    }
}

/* Step 3: deletions. */

static int delete_one(struct transaction *transaction, const struct change *deletion)
{
    const char *name = path_name(deletion->path);
    int dir_fd = enter(transaction, deletion->parent, false);
    struct stat info;
    if (dir_fd < 0 || fstatat(dir_fd, name, &info, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT || errno == ENOTDIR ? 0 : -1;
    const char *why = why_not_deleted(deletion, dir_fd, name, &info);
    if (!why)
        why = why_stranded(transaction, deletion->before);
    if (!why && unlinkat(dir_fd, name, deletion->before ? 0 : AT_REMOVEDIR) < 0) {
        if (errno != ENOTEMPTY)
            return errno == ENOENT ? 0 : -1;
        /* A folder stays if it holds something that the test did not see. */
        why = deletion->kept_from ? "it is not empty" : NULL;
    }
    if (why && deletion->kept_from)
        note_kept(transaction, deletion->kept_from, deletion->path, why);
    else if (why)
        mishaps_note(transaction->mishaps, deletion->path, "was not deleted", why);
    return 0;
}

static void delete_all(struct transaction *transaction)
{
    struct mishaps *mishaps = transaction->mishaps;
    bool is_whole = !mishaps->failure_count;
    if (!is_whole && transaction->deletions_by_path)
        strings_add(&mishaps->notes, "what the test deleted or renamed is still here");
    array_each(each, &transaction->deletions) {
        struct change *deletion = *each;
        if (!is_whole && deletion->kept_from)
            note_kept(transaction, deletion->kept_from, deletion->path, NOT_ALL_BACK);
        else if (is_whole && delete_one(transaction, deletion) < 0)
            fail(transaction, deletion);
    }
}

static int compare_paths_falling(const void *a, const void *b)
{
    return strcmp((*(struct change *const *)b)->path, (*(struct change *const *)a)->path);
}

static int save_deleted(struct transaction *transaction)
{
    array_sort(&transaction->deletions, compare_paths_falling);
    auto_free char *path = path_join(transaction->folder, DELETED_LIST_NAME);
    auto_buffer struct buffer text = { 0 };
    buffer_add_text(&text, DELETED_LIST_HEADER);
    array_each(deletion, &transaction->deletions)
        buffer_add_field(&text, (*deletion)->path);
    return folder_make(AT_FDCWD, transaction->folder, 0777) < 0
               ? -1
               : file_replace(path, text.data, text.size, 0644);
}

static void replace_and_delete(struct transaction *transaction)
{
    struct change *first = transaction->replacements.count ? transaction->replacements.items[0]
                                                           : transaction->deletions.items[0];
    if (sync_all(transaction) < 0) {
        fail(transaction, first);
    } else {
        replace_all(transaction);
        if (sync_all(transaction) < 0)
            fail(transaction, first);
    }
    delete_all(transaction);
}

/* Last, and children first, since a folder may be read-only and each change in it sets its mtime.
 */
static void finish_folders(struct transaction *transaction)
{
    for (size_t i = transaction->additions.count; i--;) {
        const struct change *change = transaction->additions.items[i];
        int fd = change->staged ? -1 : cursor_enter(&transaction->cursor, change->path);
        struct stat info;
        if (fd < 0 || fstat(fd, &info) < 0)
            continue;
        set_mtime(fd, change);
        /* A result folder must stay removable. */
        (void)fchmod(fd, (change->mode & 01777) | (info.st_mode & S_ISGID) |
                             (transaction->folder ? 0700 : 0));
    }
}

void transaction_apply(struct transaction *transaction, struct strings *placed)
{
    transaction->placed = placed;
    array_each(change, &transaction->additions)
        if (add(transaction, *change) < 0)
            fail(transaction, *change);
    if (!transaction->folder && (transaction->replacements.count || transaction->deletions.count))
        replace_and_delete(transaction);
    else if (transaction->deletions.count && save_deleted(transaction) < 0)
        mishaps_fail(transaction->mishaps, DELETED_LIST_NAME);
    staging_drop_rest(transaction->staging);
    finish_folders(transaction);
    cursor_leave(&transaction->cursor);
}

void transaction_free(struct transaction *transaction)
{
    HASH_CLEAR(hh, transaction->deletions_by_path);
    free(transaction->additions.items);
    free(transaction->replacements.items);
    free(transaction->deletions.items);
    strings_clear(&transaction->unsynced);
    arena_clear(&transaction->arena);
    free(transaction);
}
