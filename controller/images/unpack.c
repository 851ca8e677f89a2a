/* libarchive reads, and this file writes. Two readers are chained, one for the compression and one
 * for the tar, so that the bytes between them can be hashed. */
#include "controller/images/unpack.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/loop_guard.h"
#include "base/path.h"
#include "base/path_set.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#define WHITEOUT ".wh."
#define OPAQUE_WHITEOUT ".wh..wh..opq"
#define UNPACK_YOURSELF "\nunpack it yourself, and name the folder"
enum {
    BLOCK_BYTES = 256 * 1024,
    RECORD_BYTES = 512, /* a tar is made of these */
    LINKS_MAX = 40,     /* as in Linux */
    ENTRIES_MAX = 2000000,
    UNPACKED_MAX_GIB = 256,
    NAMES_MAX_BYTES = 128 * 1024 * 1024, /* of one archive, which are kept in memory */
    PADDING_MAX_BYTES = 16 * 1024 * 1024
};

struct tar_reading {
    const struct tar_source *source;
    int root_fd;
    struct archive *stream, *tar;
    struct hasher file_hasher, tar_hasher;
    bool hashes_tar;
    uint64_t tar_bytes;
    bool is_padded; /* zeros were made up to fill its last record */
    char *block;
    struct path_set added; /* by this archive, with the folders above; whiteouts spare these */
    size_t added_bytes;
    struct tar_totals *totals;
    /* The last entry's folder: as the archive spells it, free of links, and open. */
    char *spelt_folder, *folder;
    int folder_fd;
    struct timespec folder_mtime; /* which it gets back when it is left */
    struct error *err;
};

struct link_walk {
    int root_fd;
    const struct path_set *not_followed; /* links that give ENOTDIR, as a file would; or NULL */
    unsigned links;
};

/* Goes on from `*real`. Only the target of a link must exist. */
static int follow(struct link_walk *walk, char **real, const char *path, bool must_exist)
{
    auto_strings struct strings names = { 0 };
    strings_split(&names, path, "/");
    array_each(name, &names) {
        if (string_is(*name, "."))
            continue;
        if (string_is(*name, "..")) {
            char *slash = strrchr(*real, '/');
            errno = EXDEV;
            if (!**real)
                return -1;
            *(slash ? slash : *real) = 0;
            continue;
        }
        auto_free char *next = xformat("%s%s%s", *real, **real ? "/" : "", *name);
        auto_free char *target = file_read_link(walk->root_fd, next);
        if (!target && errno != EINVAL && (must_exist || errno != ENOENT))
            return -1;
        if (!target) {
            free(*real);
            *real = xstrdup(next);
            continue;
        }
        auto_free char *absolute = path_join("/", next);
        errno = ENOTDIR;
        if (walk->not_followed && path_set_has(walk->not_followed, absolute))
            return -1;
        if (target[0] == '/')
            **real = 0;
        errno = ELOOP;
        if (++walk->links > LINKS_MAX || follow(walk, real, target, true) < 0)
            return -1;
    }
    return 0;
}

char *root_resolve(int root_fd, const char *path)
{
    auto_free char *real = xstrdup("");
    return follow(&(struct link_walk){ root_fd }, &real, path, false) == 0 ? xstrdup(real) : NULL;
}

static int refuse_entry(struct tar_reading *reading, const char *name, int code)
{
    if (code == EXDEV)
        return error_set(reading->err, 0, "its entry '%s' points outside it", name);
    return error_set(reading->err, code, "cannot unpack its entry '%s'", name);
}

/* Whatever was removed may have been on the way to the last entry's folder. */
static void forget_folder(struct tar_reading *reading)
{
    free(reading->spelt_folder);
    reading->spelt_folder = NULL;
}

static void set_mtime(int folder_fd, const char *name, struct timespec time)
{
    (void)utimensat(folder_fd, name, (struct timespec[]){ time, time }, AT_SYMLINK_NOFOLLOW);
}

static void leave_folder(struct tar_reading *reading)
{
    if (reading->folder_fd >= 0)
        set_mtime(reading->folder_fd, ".", reading->folder_mtime);
    forget_folder(reading);
    free(reading->folder);
    fd_close(&reading->folder_fd);
}

static int enter_folder(struct tar_reading *reading, const char *spelt, const char *entry_name)
{
    if (string_is(spelt, reading->spelt_folder))
        return 0;
    leave_folder(reading);
    const char *real = reading->folder = root_resolve(reading->root_fd, spelt);
    if (!real && errno == ENOENT)
        return error_set(reading->err, 0,
                         "its entry '%s' points outside it, through a link to nothing inside",
                         entry_name);
    mode_t mask = umask(0);
    if (real && (!*real || folder_make(reading->root_fd, real, 0755) == 0))
        reading->folder_fd = file_open_beneath(reading->root_fd, real, O_PATH | O_DIRECTORY, 0);
    umask(mask);
    struct stat info;
    if (reading->folder_fd < 0 || fstat(reading->folder_fd, &info) < 0)
        return refuse_entry(reading, entry_name, errno);
    reading->folder_mtime = info.st_mtim;
    reading->spelt_folder = xstrdup(spelt);
    return 0;
}

static char *absolute_path(const char *folder, const char *name)
{
    return xformat("/%s%s%s", folder, *folder ? "/" : "", name);
}

static void note_added(struct tar_reading *reading, const char *name)
{
    auto_free char *path = absolute_path(reading->folder, name);
    for (char *slash; *path && !path_set_has(&reading->added, path); *slash = 0) {
        path_set_add(&reading->added, path);
        reading->added_bytes += strlen(path);
        slash = strrchr(path, '/');
    }
}

/* Removes what earlier layers left at an absolute path that has no link on its way. */
static int remove_earlier(struct tar_reading *reading, const char *path)
{
    const char *relative = path[1] ? path + 1 : ".";
    if (path[1] && !path_set_has(&reading->added, path))
        return folder_remove(reading->root_fd, relative);
    struct stat info;
    auto_strings struct strings names = { 0 };
    if (fstatat(reading->root_fd, relative, &info, AT_SYMLINK_NOFOLLOW) < 0 ||
        !S_ISDIR(info.st_mode))
        return 0;
    if (folder_list(reading->root_fd, relative, &names) < 0)
        return -1;
    array_each(name, &names) {
        auto_free char *child = path_join(path, *name);
        if (remove_earlier(reading, child) < 0)
            return -1;
    }
    return 0;
}

/* Where a file or a link takes the place of a folder, umoci follows it with whiteouts for what the
 * folder held. Those must not remove anything from the link's target. */
static bool is_in_replaced_folder(const struct tar_reading *reading, const char *path)
{
    auto_free char *real = xstrdup("");
    struct link_walk walk = { reading->root_fd, &reading->added };
    return follow(&walk, &real, path, false) < 0 && errno == ENOTDIR;
}

static int apply_whiteout(struct tar_reading *reading, const char *name)
{
    bool is_opaque = string_is(name, OPAQUE_WHITEOUT);
    const char *gone = name + strlen(WHITEOUT);
    errno = EXDEV;
    if (!path_is_name(gone))
        return -1;
    auto_free char *folder = xformat("/%s", reading->folder);
    auto_free char *path = is_opaque ? xstrdup(folder) : path_join(folder, gone);
    note_added(reading, name);
    forget_folder(reading);
    return remove_earlier(reading, path);
}

/* Splits off the last name. It is empty if the path can only be that of a folder. */
static char *split_path(const char *path, char **ret_name)
{
    size_t size = strlen(path);
    while (size && path[size - 1] == '/')
        size--;
    char *folder = xstrndup(path, size), *slash = strrchr(folder, '/');
    char *name = slash ? slash + 1 : folder;
    bool is_dots = string_is(name, ".") || string_is(name, "..");
    *ret_name = xstrdup(is_dots ? "" : name);
    if (!is_dots)
        *name = 0;
    return folder;
}

static int fail_to_read(struct tar_reading *reading)
{
    const char *why = archive_error_string(reading->stream);
    why = why ? why : archive_error_string(reading->tar);
    return error_set(reading->err, 0, "it is damaged, or no tar archive: %s",
                     why ? why : "it ends too soon");
}

static int write_file(struct tar_reading *reading, struct archive_entry *entry, const char *name)
{
    auto_close int fd =
        openat(reading->folder_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool is_well = fd >= 0;
    const void *data;
    size_t size;
    la_int64_t offset, end = 0;
    for (int result; is_well && (result = archive_read_data_block(reading->tar, &data, &size,
                                                                  &offset)) != ARCHIVE_EOF;) {
        if (result != ARCHIVE_OK || reading->is_padded)
            return fail_to_read(reading);
        is_well = lseek(fd, offset, SEEK_SET) >= 0 && fd_write_all(fd, data, size) == 0;
        end = offset + (la_int64_t)size;
    }
    /* A sparse file may end with a hole. */
    if (!is_well ||
        (end != archive_entry_size(entry) && ftruncate(fd, archive_entry_size(entry)) < 0) ||
        fchmod(fd, (archive_entry_perm(entry) & 0777) | 0400) < 0)
        return refuse_entry(reading, archive_entry_pathname(entry), errno);
    return 0;
}

/* An entry replaces whatever is in its place, unless both are folders. */
static int make_room(struct tar_reading *reading, const char *name, bool is_folder)
{
    struct stat info;
    if (fstatat(reading->folder_fd, name, &info, AT_SYMLINK_NOFOLLOW) < 0 ||
        (is_folder && S_ISDIR(info.st_mode)))
        return 0;
    if (!S_ISREG(info.st_mode))
        forget_folder(reading);
    return folder_remove(reading->folder_fd, name);
}

static int make_folder(int parent_fd, const char *name, mode_t mode)
{
    if (mkdirat(parent_fd, name, 0700) < 0 && errno != EEXIST)
        return -1;
    return fchmodat(parent_fd, name, (mode & 01777) | 0700, 0);
}

static int add_hard_link(struct tar_reading *reading, const char *path, const char *name,
                         const char *target)
{
    auto_free char *target_name = NULL, *spelt = split_path(target, &target_name);
    auto_free char *folder = root_resolve(reading->root_fd, spelt);
    /* GNU tar stores a file that it is given twice as a link to itself. */
    if (folder && string_is(folder, reading->folder) && string_is(target_name, name))
        return 0;
    auto_close int folder_fd =
        folder ? file_open_beneath(reading->root_fd, folder, O_PATH | O_DIRECTORY, 0) : -1;
    if (folder_fd >= 0 && make_room(reading, name, false) == 0 &&
        linkat(folder_fd, target_name, reading->folder_fd, name, 0) == 0)
        return 0;
    if (errno != ENOENT)
        return refuse_entry(reading, path, errno);
    /* A link to a device or a FIFO is left out, as that was. */
    auto_free char *absolute = folder ? absolute_path(folder, target_name) : NULL;
    if (absolute && path_set_has(&reading->added, absolute))
        return 0;
    return error_set(reading->err, 0, "its entry '%s' points outside it, as a hard link to '%s'",
                     path, target);
}

static int add_entry(struct tar_reading *reading, struct archive_entry *entry)
{
    const char *path = archive_entry_pathname(entry), *hard_link = archive_entry_hardlink(entry),
               *link = archive_entry_symlink(entry);
    if (!path || strlen(path) >= PATH_MAX)
        return refuse_entry(reading, path ? path : "", ENAMETOOLONG);
    auto_free char *name = NULL, *folder = split_path(path, &name);
    bool is_whiteout = reading->source->is_layer && string_after(name, WHITEOUT);
    if (is_whiteout && is_in_replaced_folder(reading, path))
        return 0;
    if (enter_folder(reading, folder, path) < 0)
        return -1;
    if (!*name)
        return 0;
    if (is_whiteout)
        return apply_whiteout(reading, name) < 0 ? refuse_entry(reading, path, errno) : 0;

    note_added(reading, name);
    if (hard_link)
        return add_hard_link(reading, path, name, hard_link);
    mode_t kind = archive_entry_filetype(entry);
    if (make_room(reading, name, kind == AE_IFDIR) < 0 ||
        (kind == AE_IFDIR &&
         make_folder(reading->folder_fd, name, archive_entry_perm(entry)) < 0) ||
        (kind == AE_IFLNK && symlinkat(link ? link : "", reading->folder_fd, name) < 0))
        return refuse_entry(reading, path, errno);
    if (kind == AE_IFREG && write_file(reading, entry, name) < 0)
        return -1;
    set_mtime(reading->folder_fd, name,
              (struct timespec){ archive_entry_mtime(entry), archive_entry_mtime_nsec(entry) });
    return 0;
}

/* By what the entry's header says, so before anything of it is written. */
static int count_entry(struct tar_reading *reading, struct archive_entry *entry)
{
    struct tar_totals *totals = reading->totals;
    totals->bytes += (uint64_t)LARGER(archive_entry_size(entry), 0);
    if (++totals->entries > ENTRIES_MAX)
        return error_set(reading->err, 0, "it has over %d entries" UNPACK_YOURSELF, ENTRIES_MAX);
    if (totals->bytes > (uint64_t)UNPACKED_MAX_GIB << 30)
        return error_set(reading->err, 0, "it unpacks to over %d GiB" UNPACK_YOURSELF,
                         UNPACKED_MAX_GIB);
    if (reading->added_bytes > NAMES_MAX_BYTES)
        return error_set(reading->err, 0, "its paths take over %d MiB" UNPACK_YOURSELF,
                         NAMES_MAX_BYTES >> 20);
    return 0;
}

static la_ssize_t read_file(struct archive *stream, void *context, const void **ret)
{
    struct tar_reading *reading = context;
    ssize_t size = TEMP_FAILURE_RETRY(read(reading->source->fd, reading->block, BLOCK_BYTES));
    if (size < 0)
        archive_set_error(stream, errno, "%s", strerror(errno));
    else if (reading->source->file_digest)
        hasher_add(&reading->file_hasher, reading->block, (size_t)size);
    *ret = reading->block;
    return size;
}

/* `umoci insert` ends a layer with its last file's last byte. Go's reader takes that, and
 * libarchive does not. A layer's digest shows that nothing was lost on the way. */
static la_ssize_t pad_last_record(struct tar_reading *reading, const void **ret)
{
    static const char zeros[RECORD_BYTES];
    size_t rest = reading->tar_bytes % RECORD_BYTES;
    if (!reading->source->is_layer || !rest || reading->is_padded)
        return 0;
    reading->is_padded = true;
    *ret = zeros;
    return (la_ssize_t)(RECORD_BYTES - rest);
}

static la_ssize_t read_stream(struct archive *tar, void *context, const void **ret)
{
    (void)tar;
    struct tar_reading *reading = context;
    size_t size = 0;
    int result = archive_read_data_block(reading->stream, ret, &size, &(la_int64_t){ 0 });
    if (result != ARCHIVE_OK)
        return result == ARCHIVE_EOF ? pad_last_record(reading, ret) : -1;
    reading->tar_bytes += size;
    if (reading->hashes_tar)
        hasher_add(&reading->tar_hasher, *ret, size);
    return (la_ssize_t)size;
}

/* Most warnings are about a name that is not ASCII, which is then given as its bytes. But where
 * libarchive skips a pax header, the entry may have lost its name or size. */
static bool is_entry_whole(struct archive *tar, int result)
{
    const char *warning = result == ARCHIVE_WARN ? archive_error_string(tar) : NULL;
    return result == ARCHIVE_OK || (warning && !strstr(warning, " pax "));
}

static int add_entries(struct tar_reading *reading)
{
    struct archive_entry *entry;
    archive_read_support_filter_gzip(reading->stream);
    archive_read_support_filter_zstd(reading->stream);
    archive_read_support_filter_xz(reading->stream);
    archive_read_support_filter_bzip2(reading->stream);
    archive_read_support_format_raw(reading->stream);
    archive_read_support_format_empty(reading->stream);
    archive_read_support_format_tar(reading->tar);
    int result = archive_read_open(reading->stream, reading, NULL, read_file, NULL);
    if (result == ARCHIVE_OK)
        result = archive_read_next_header(reading->stream, &entry);
    if (result == ARCHIVE_EOF && reading->source->is_layer)
        return 0;
    if (result != ARCHIVE_OK ||
        archive_read_open(reading->tar, reading, NULL, read_stream, NULL) != ARCHIVE_OK)
        return fail_to_read(reading);
    while (is_entry_whole(reading->tar, result = archive_read_next_header(reading->tar, &entry)))
        if (count_entry(reading, entry) < 0 || add_entry(reading, entry) < 0)
            return -1;
    /* The digest covers the padding after the last entry too. */
    la_ssize_t size = result == ARCHIVE_EOF ? 1 : -1;
    for (la_ssize_t padding = 0; size > 0; padding += size) {
        if (padding > PADDING_MAX_BYTES)
            return error_set(reading->err, 0, "it is damaged: over %d MiB follow its last entry",
                             PADDING_MAX_BYTES >> 20);
        size = read_stream(NULL, reading, &(const void *){ NULL });
    }
    return size < 0 ? fail_to_read(reading) : 0;
}

static int check_digest(struct hasher *hasher, const struct digest *expected, struct error *err)
{
    struct digest actual = hasher_finish(hasher);
    if (digest_equal(&actual, expected))
        return 0;
    return error_set(err, 0, "it is damaged: its digest is sha256:%s, not sha256:%s",
                     digest_to_hex(&actual).text, digest_to_hex(expected).text);
}

int unpack_tar(int root_fd, const struct tar_source *source, struct error *err)
{
    loop_expect_off("unpacking an archive");
    struct tar_totals own_totals = { 0 };
    struct tar_reading reading = { .source = source,
                                   .root_fd = root_fd,
                                   .stream = archive_read_new(),
                                   .tar = archive_read_new(),
                                   .hashes_tar =
                                       source->tar_digest &&
                                       !(source->file_digest &&
                                         digest_equal(source->file_digest, source->tar_digest)),
                                   .block = xalloc(BLOCK_BYTES),
                                   .totals = source->totals ? source->totals : &own_totals,
                                   .folder_fd = -1,
                                   .err = err };
    hasher_start(&reading.file_hasher);
    hasher_start(&reading.tar_hasher);
    int result = add_entries(&reading);
    if (result == 0 && reading.hashes_tar)
        result = check_digest(&reading.tar_hasher, source->tar_digest, err);
    /* Damage shows in many ways, and a wrong digest is the plainest of them. */
    for (const void *data; source->file_digest && read_file(reading.stream, &reading, &data) > 0;)
        continue;
    if (source->file_digest && check_digest(&reading.file_hasher, source->file_digest, err) < 0)
        result = -1;
    archive_read_free(reading.tar);
    archive_read_free(reading.stream);
    path_set_clear(&reading.added);
    leave_folder(&reading);
    free(reading.block);
    return result;
}
