#include "controller/inputs/written.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "controller/inputs/earlier.h"
#include "controller/inputs/places.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

enum {
    HEADER_MAX_BYTES = 16384,
    NOTES_MAX = 5
};

struct made_folder {
    char *path;
    mode_t mode;
};

struct written {
    const struct manifest *manifest;
    char *folder;
    int root_fd, parent_fd;
    char *parent;

    struct buffer header;
    struct arena arena; /* holds `entry` */
    const Rrun__Entry *entry;
    uint64_t left_bytes;
    int file_fd;
    char temporary[32];

    ARRAY(struct made_folder) folders; /* get their modes last, as one may be read-only */
    struct strings new_folders;        /* made in a shallow scope, and so open to the test */
    struct buffer deleted;
    struct strings notes;
    size_t refusals, failures;
    struct error error;
};

struct written *written_new(const struct manifest *manifest, const char *folder)
{
    struct written *written = xalloc(sizeof *written);
    *written = (struct written){ .manifest = manifest,
                                 .folder = folder ? xstrdup(folder) : NULL,
                                 .root_fd = -1,
                                 .parent_fd = -1,
                                 .file_fd = -1 };
    return written;
}

static void fail(struct written *written, int code, const char *path)
{
    if (!written->failures++)
        error_format(&written->error, code, "cannot bring back %s", path);
}

static bool refuse(struct written *written, const char *path, const char *why)
{
    if (written->refusals++ < NOTES_MAX)
        strings_format(&written->notes, "%s was not brought back: %s", path, why);
    return false;
}

static bool is_in_shallow_scope(struct written *written, const struct scope *scope,
                                const Rrun__Entry *entry)
{
    const char *path = text_of(entry->path), *rest = path_below(path, scope->path);
    if (!*rest || *rest == '.' || entry->kind == RRUN__ENTRY__KIND__GONE)
        return false;
    auto_free char *top = xformat("%s/%.*s", scope->path, (int)strcspn(rest, "/"), rest);
    struct stat info;
    if (strings_contain(&written->new_folders, top))
        return true;
    if (lstat(top, &info) == 0)
        return S_ISREG(info.st_mode) && string_is(top, path);
    if (entry->kind == RRUN__ENTRY__KIND__FOLDER || !string_is(top, path))
        strings_add(&written->new_folders, top);
    return true;
}

static bool is_in_scope(struct written *written, const Rrun__Entry *entry)
{
    const char *path = text_of(entry->path);
    const struct scope *shallow = NULL;
    array_each(scope, &written->manifest->scopes) {
        if (path_below(path, scope->path) && !scope->shallow)
            return true;
        if (path_below(path, scope->path) && (!shallow || path_below(scope->path, shallow->path)))
            shallow = scope;
    }
    if (shallow && is_in_shallow_scope(written, shallow, entry))
        return true;
    if (!shallow && !written->failures++)
        error_format(&written->error, 0, "the runner sent back %s, which is outside the workspace",
                     path);
    if (shallow && entry->kind != RRUN__ENTRY__KIND__FOLDER)
        refuse(written, path, "it is outside the roots; see --root");
    return false;
}

/* A later call follows a link that its arguments name, so a runner must not be able to plant one
 * that leads to the caller's other files. */
static bool link_stays_in(const struct written *written, const Rrun__Entry *entry)
{
    const char *target = text_of(entry->target);
    auto_strings struct strings parts = { 0 };
    strings_split(&parts, target, "/");
    auto_free char *end = target[0] == '/' ? xstrdup("/") : path_parent(text_of(entry->path));
    bool has_descended = false;
    array_each(part, &parts) {
        bool ascends = string_is(*part, "..");
        if (ascends && has_descended)
            return false; /* what came before may be a link itself */
        has_descended |= path_is_name(*part);
        char *next = ascends ? path_parent(end) : path_join(end, *part);
        free(end);
        end = next;
    }
    array_each(scope, &written->manifest->scopes) {
        const char *rest = path_below(end, scope->path);
        if (rest && (!scope->shallow || (path_is_name(rest) && *rest != '.' && access(end, F_OK))))
            return true;
    }
    return manifest_find(written->manifest, end)
               ? manifest_find(written->manifest, end)->entry.kind == RRUN__ENTRY__KIND__FILE ||
                     manifest_has_root_of(written->manifest, end)
               : manifest_has_root_of(written->manifest, end) || place_is_system(end) ||
                     string_is(end, "/dev/null");
}

static bool is_allowed(struct written *written, const Rrun__Entry *entry)
{
    const char *path = text_of(entry->path);
    if (!is_in_scope(written, entry))
        return false;
    if (fence_hides(&written->manifest->workspace->fence, path)) {
        auto_free char *parent = path_parent(path);
        return !fence_hides(&written->manifest->workspace->fence, parent) &&
               refuse(written, path, "it is hidden");
    }
    return entry->kind != RRUN__ENTRY__KIND__LINK || link_stays_in(written, entry) ||
           refuse(written, path, "it is a link that leads out of the workspace");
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

static int apply_gone(struct written *written, const char *path)
{
    if (written->folder) {
        buffer_add_field(&written->deleted, path);
        return 0;
    }
    int dir_fd = enter_parent(written, path, false);
    struct stat info;
    if (dir_fd < 0 || fstatat(dir_fd, path_name(path), &info, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT || errno == ENOTDIR ? 0 : -1;
    if (S_ISREG(info.st_mode) && fence_is_identity(dir_fd, path_name(path), (uint64_t)info.st_size))
        return refuse(written, path, "it is hidden");
    if (!S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode) && !S_ISLNK(info.st_mode))
        return 0;
    /* A folder stays if it holds something that the test did not see. */
    return unlinkat(dir_fd, path_name(path), S_ISDIR(info.st_mode) ? AT_REMOVEDIR : 0) == 0 ||
                   errno == ENOTEMPTY || errno == ENOENT
               ? 0
               : -1;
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

/* Files appear by rename, so a stream that is cut leaves the old one whole, and a hard link to a
 * file elsewhere is not written through. */
static int put_in_place(struct written *written)
{
    const Rrun__Entry *entry = written->entry;
    struct timespec mtime = file_time_from_ns(entry->mtime_ns), now = { .tv_nsec = UTIME_NOW };
    (void)utimensat(written->parent_fd, written->temporary, (struct timespec[]){ now, mtime },
                    AT_SYMLINK_NOFOLLOW);
    mode_t mode = (entry->mode & 0777) | (written->folder ? 0400 : 0);
    int result = (written->file_fd >= 0 &&
                  (fchmod(written->file_fd, mode) < 0 || close(fd_take(&written->file_fd)) < 0))
                     ? -1
                     : renameat(written->parent_fd, written->temporary, written->parent_fd,
                                path_name(text_of(entry->path)));
    if (result == 0)
        *written->temporary = 0;
    abandon_file(written);
    return result;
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
        return refuse(written, path, "a folder or a special file is in its place");
    if (exists && fence_is_identity(dir_fd, path_name(path), (uint64_t)old.st_size))
        return refuse(written, path, "it is hidden");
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

static bool begin_entry(struct written *written)
{
    struct error ignored;
    arena_clear(&written->arena);
    const Rrun__Entry *entry = written->entry =
        message_unpack(&rrun__entry__descriptor, written->header.data + sizeof(uint32_t),
                       written->header.size - sizeof(uint32_t), &written->arena, &ignored);
    buffer_consume(&written->header, written->header.size);
    if (!entry || !path_is_clean(text_of(entry->path)) || entry->path.len < 2 ||
        (unsigned)entry->kind > RRUN__ENTRY__KIND__GONE)
        return false;
    written->left_bytes = entry->kind == RRUN__ENTRY__KIND__FILE ? entry->size : 0;
    if (!is_allowed(written, entry))
        return true;
    int result = entry->kind == RRUN__ENTRY__KIND__GONE ? apply_gone(written, text_of(entry->path))
                 : entry->kind == RRUN__ENTRY__KIND__FOLDER ? apply_folder(written, entry)
                                                            : begin_file(written, entry);
    if (result < 0) {
        fail(written, errno, text_of(entry->path));
        abandon_file(written);
    }
    return true;
}

static void add_content(struct written *written, const void *data, size_t size)
{
    written->left_bytes -= size;
    if (written->file_fd >= 0 && (fd_write_all(written->file_fd, data, size) < 0 ||
                                  (!written->left_bytes && put_in_place(written) < 0))) {
        fail(written, errno, text_of(written->entry->path));
        abandon_file(written);
    }
}

/* How long the header is, as far as can be told yet. */
static size_t header_size(const struct buffer *header)
{
    uint32_t length = 0;
    if (header->size >= sizeof length)
        memcpy(&length, header->data, sizeof length);
    return sizeof length + (size_t)ntohl(length);
}

bool written_add(struct written *written, const void *data, size_t size)
{
    for (size_t taken; size; data = (const char *)data + taken, size -= taken) {
        if (written->left_bytes) {
            taken = SMALLER(size, written->left_bytes);
            add_content(written, data, taken);
            continue;
        }
        taken = SMALLER(size, header_size(&written->header) - written->header.size);
        buffer_add(&written->header, data, taken);
        size_t whole = header_size(&written->header);
        if (whole > HEADER_MAX_BYTES || (written->header.size == whole && !begin_entry(written))) {
            written->failures++;
            error_format(&written->error, 0, "the runner sent a malformed list of written files");
            return false;
        }
    }
    return true;
}

static void save_deleted(struct written *written)
{
    auto_free char *path = path_join(written->folder, DELETED_LIST_NAME);
    auto_buffer struct buffer text = { 0 };
    buffer_add_text(&text, DELETED_LIST_HEADER);
    buffer_add(&text, written->deleted.data, written->deleted.size);
    if (folder_make(AT_FDCWD, written->folder, 0777) < 0 ||
        file_replace(path, text.data, text.size, 0644) < 0)
        fail(written, errno, path);
}

int written_finish(struct written *written, struct strings *notes, struct error *err)
{
    for (size_t i = written->folders.count; i--;) {
        const struct made_folder *folder = &written->folders.items[i];
        auto_close int fd = file_open_beneath(written->root_fd, path_from_root(folder->path),
                                              O_RDONLY | O_DIRECTORY, 0);
        struct stat info;
        if (fd >= 0 && fstat(fd, &info) == 0)
            (void)fchmod(fd, folder->mode | (info.st_mode & S_ISGID));
    }
    if (written->deleted.size)
        save_deleted(written);
    strings_add_all(notes, &written->notes);
    if (written->refusals > NOTES_MAX)
        strings_format(notes, "nor were %zu more", written->refusals - NOTES_MAX);
    if (!written->failures && (written->left_bytes || written->header.size))
        return error_set(err, 0, "the files that the test wrote were cut short");
    if (!written->failures)
        return 0;
    *err = written->error;
    return written->failures > 1 ? error_hint(err, "%zu more files failed", written->failures - 1)
                                 : -1;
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
    strings_clear(&written->new_folders);
    strings_clear(&written->notes);
    buffer_clear(&written->header);
    buffer_clear(&written->deleted);
    arena_clear(&written->arena);
    free(written->parent);
    free(written->folder);
    free(written);
}
