#include "controller/drivers/packages.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/pattern.h"
#include "controller/images/unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <unistd.h>

#define AR_MAGIC "!<arch>\n"
#define SPARE_NAME ".rrun-data"
enum {
    BLOCK_BYTES = 256 * 1024
};

void packages_list(const char *folder, struct strings *paths)
{
    pattern_find(folder, "*.{deb,tar,tar.gz,tgz,tar.zst,tzst,tar.xz,txz,tar.bz2,tbz2}", paths);
    strings_sort(paths);
}

/* A Debian package is an ar archive, whose member data.tar holds the files. */
static int copy_data(int package_fd, int data_fd, struct error *err)
{
    struct archive *package = archive_read_new();
    struct archive_entry *member;
    archive_read_support_format_ar(package);
    int result = archive_read_open_fd(package, package_fd, BLOCK_BYTES);
    while (result == ARCHIVE_OK &&
           (result = archive_read_next_header(package, &member)) == ARCHIVE_OK &&
           !string_after(archive_entry_pathname(member), "data.tar"))
        continue;
    if (result == ARCHIVE_OK)
        result = archive_read_data_into_fd(package, data_fd);
    const char *why = result == ARCHIVE_EOF ? "it has no data.tar" : archive_error_string(package);
    if (result != ARCHIVE_OK)
        error_format(err, 0, "it is damaged, or no Debian package: %s",
                     why ? why : "it ends too soon");
    archive_read_free(package);
    return result == ARCHIVE_OK ? 0 : -1;
}

static int unpack_one(int root_fd, int fd, struct tar_totals *totals, struct error *err)
{
    char start[sizeof AR_MAGIC] = "";
    if (pread(fd, start, strlen(AR_MAGIC), 0) < 0 || !string_is(start, AR_MAGIC))
        return unpack_tar(root_fd, &(struct tar_source){ fd, .totals = totals }, err);
    auto_close int data_fd =
        openat(root_fd, SPARE_NAME, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (data_fd < 0 || unlinkat(root_fd, SPARE_NAME, 0) < 0)
        return error_set(err, errno, "cannot unpack it");
    if (copy_data(fd, data_fd, err) < 0)
        return -1;
    (void)lseek(data_fd, 0, SEEK_SET);
    return unpack_tar(root_fd, &(struct tar_source){ data_fd, .totals = totals }, err);
}

static int open_package(const char *path, struct error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return fd < 0 ? error_set(err, errno, "cannot read %s", path_name(path)) : fd;
}

static int unpack_all(void *context, int root_fd, struct error *err)
{
    const struct strings *paths = context;
    struct tar_totals totals = { 0 };
    array_each(path, paths) {
        auto_close int fd = open_package(*path, err);
        if (fd < 0)
            return -1;
        if (unpack_one(root_fd, fd, &totals, err) < 0)
            return paths->count > 1 ? error_context(err, "%s", path_name(*path)) : -1;
    }
    return 0;
}

int packages_unpack(const struct strings *paths, const char *cache_dir, struct stored *ret,
                    struct error *err)
{
    struct hasher hasher;
    hasher_start(&hasher);
    array_each(path, paths) {
        auto_close int fd = open_package(*path, err);
        if (fd < 0)
            return -1;
        struct digest stamp = store_key_of_file(fd, "a driver's package");
        hasher_add(&hasher, &stamp, sizeof stamp);
    }
    struct digest key = hasher_finish(&hasher);
    return store_get(cache_dir, &key, unpack_all, (void *)paths, ret, err);
}
