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
    LINKS_MAX = 40, /* as in Linux */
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
    char *block;
    struct path_set added; /* by this archive, with the folders above; whiteouts spare these */
    size_t added_bytes;
    struct tar_totals *totals;
    /* The last entry's folder: as the archive spells it, free of links, and open. */
    char *spelt_folder, *folder;
    int folder_fd;
    struct error *err;
};

/* Goes on from `*real`. Only the target of a link must exist. */
static int follow(int root_fd, char **real, const char *path, bool must_exist, unsigned *links)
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
        auto_free char *target = file_read_link(root_fd, next);
        if (!target && errno != EINVAL && (must_exist || errno != ENOENT))
            return -1;
        if (!target) {
            free(*real);
            *real = xstrdup(next);
            continue;
        }
        if (target[0] == '/')
            **real = 0;
        errno = ELOOP;
        if (++*links > LINKS_MAX || follow(root_fd, real, target, true, links) < 0)
            return -1;
    }
    return 0;
}

char *root_resolve(int root_fd, const char *path)
{
    auto_free char *real = xstrdup("");
    return follow(root_fd, &real, path, false, &(unsigned){ 0 }) == 0 ? xstrdup(real) : NULL;
}

static int refuse_entry(struct tar_reading *reading, const char *name, int code)
{
    if (code == EXDEV)
        return error_set(reading->err, 0, "its entry '%s' points outside it", name);
    return error_set(reading->err, code, "cannot unpack its entry '%s'", name);
}

static int enter_folder(struct tar_reading *reading, const char *spelt, const char *entry_name)
{
    if (string_is(spelt, reading->spelt_folder))
        return 0;
    free(reading->spelt_folder);
    free(reading->folder);
    fd_close(&reading->folder_fd);
    reading->spelt_folder = NULL;
    const char *real = reading->folder = root_resolve(reading->root_fd, spelt);
    if (!real && errno == ENOENT)
        return error_set(reading->err, 0,
                         "its entry '%s' points outside it, through a link to nothing inside",
                         entry_name);
    mode_t mask = umask(0);
    if (real && (!*real || folder_make(reading->root_fd, real, 0755) == 0))
        reading->folder_fd = file_open_beneath(reading->root_fd, real, O_PATH | O_DIRECTORY, 0);
    umask(mask);
    if (reading->folder_fd < 0)
        return refuse_entry(reading, entry_name, errno);
    reading->spelt_folder = xstrdup(spelt);
    return 0;
}

/* Whatever was removed may have been on the way to the last entry's folder. */
static void forget_folder(struct tar_reading *reading)
{
    free(reading->spelt_folder);
    reading->spelt_folder = NULL;
}

static void note_added(struct tar_reading *reading, const char *name)
{
    auto_free char *path = xformat("/%s%s%s", reading->folder, *reading->folder ? "/" : "", name);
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

static int make_hard_link(struct tar_reading *reading, const char *target, const char *name)
{
    auto_free char *target_name = NULL, *spelt = split_path(target, &target_name);
    auto_free char *folder = root_resolve(reading->root_fd, spelt);
    if (!folder)
        return -1;
    auto_close int folder_fd = file_open_beneath(reading->root_fd, folder, O_PATH | O_DIRECTORY, 0);
    return folder_fd < 0 ? -1 : linkat(folder_fd, target_name, reading->folder_fd, name, 0);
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
    la_int64_t offset;
    for (int result; is_well && (result = archive_read_data_block(reading->tar, &data, &size,
                                                                  &offset)) != ARCHIVE_EOF;) {
        if (result != ARCHIVE_OK)
            return fail_to_read(reading);
        is_well = lseek(fd, offset, SEEK_SET) >= 0 && fd_write_all(fd, data, size) == 0;
    }
    struct timespec time = { archive_entry_mtime(entry), archive_entry_mtime_nsec(entry) };
    /* A sparse file may end with a hole. */
    if (!is_well ||
        (archive_entry_sparse_count(entry) && ftruncate(fd, archive_entry_size(entry)) < 0) ||
        fchmod(fd, (archive_entry_perm(entry) & 0777) | 0400) < 0)
        return refuse_entry(reading, archive_entry_pathname(entry), errno);
    (void)futimens(fd, (struct timespec[]){ time, time });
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

static int add_entry(struct tar_reading *reading, struct archive_entry *entry)
{
    const char *path = archive_entry_pathname(entry), *hard_link = archive_entry_hardlink(entry),
               *link = archive_entry_symlink(entry);
    if (!path || strlen(path) >= PATH_MAX)
        return refuse_entry(reading, path ? path : "", ENAMETOOLONG);
    auto_free char *name = NULL, *folder = split_path(path, &name);
    if (enter_folder(reading, folder, path) < 0)
        return -1;
    if (!*name)
        return 0;
    if (reading->source->is_layer && string_after(name, WHITEOUT))
        return apply_whiteout(reading, name) < 0 ? refuse_entry(reading, path, errno) : 0;

    mode_t kind = hard_link ? 0 : archive_entry_filetype(entry);
    note_added(reading, name);
    int result = make_room(reading, name, kind == AE_IFDIR);
    if (result == 0 && kind == AE_IFREG)
        return write_file(reading, entry, name);
    if (result == 0 && kind == AE_IFDIR)
        result = make_folder(reading->folder_fd, name, archive_entry_perm(entry));
    else if (result == 0 && kind == AE_IFLNK)
        result = symlinkat(link ? link : "", reading->folder_fd, name);
    else if (result == 0 && hard_link && (result = make_hard_link(reading, hard_link, name)) < 0 &&
             errno == ENOENT)
        return error_set(reading->err, 0,
                         "its entry '%s' points outside it, as a hard link to '%s'", path,
                         hard_link);
    return result < 0 ? refuse_entry(reading, path, errno) : 0;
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

static la_ssize_t read_stream(struct archive *tar, void *context, const void **ret)
{
    (void)tar;
    struct tar_reading *reading = context;
    size_t size = 0;
    int result = archive_read_data_block(reading->stream, ret, &size, &(la_int64_t){ 0 });
    if (result != ARCHIVE_OK)
        return result == ARCHIVE_EOF ? 0 : -1;
    if (reading->hashes_tar)
        hasher_add(&reading->tar_hasher, *ret, size);
    return (la_ssize_t)size;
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
    /* A warning is about a name that is not ASCII, which is then given as its bytes. */
    while ((result = archive_read_next_header(reading->tar, &entry)) == ARCHIVE_OK ||
           result == ARCHIVE_WARN)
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
    fd_close(&reading.folder_fd);
    free(reading.spelt_folder);
    free(reading.folder);
    free(reading.block);
    return result;
}
