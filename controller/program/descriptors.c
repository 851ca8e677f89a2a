#include "controller/program/descriptors.h"

#include "base/digest.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "base/units.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    CONTENT_MAX_BYTES = 256 * 1024 * 1024, /* for `<(yes)`, which has no end */
    CHUNK_BYTES = 64 * 1024,
    FOLDER_NAME_DIGITS = 12
};

/* Gives -1 for a standard stream, which travels by itself. */
static int number_from(const char *digits, const char **ret_end)
{
    char *end = (char *)digits;
    long fd = isdigit((unsigned char)*digits) ? strtol(digits, &end, 10) : 0;
    *ret_end = end;
    return fd > STDERR_FILENO && fd <= INT_MAX ? (int)fd : -1;
}

/* All of rrun's own descriptors are close-on-exec. */
static bool is_inherited(int fd)
{
    return fd >= 0 && fcntl(fd, F_GETFD) == 0;
}

int descriptor_named_by(const char *word, size_t *ret_start)
{
    static const char *const folders[] = { "/dev/fd/", "/proc/self/fd/" };
    for (size_t i = 0; i < COUNT_OF(folders) && !strpbrk(word, " \t\n"); i++) {
        const char *path = strstr(word, folders[i]), *end;
        if (path && !memchr(word, '/', (size_t)(path - word))) {
            int fd = number_from(path + strlen(folders[i]), &end);
            *ret_start = (size_t)(path - word);
            return *end ? -1 : fd;
        }
    }
    return -1;
}

static int access_of(int fd)
{
    return fcntl(fd, F_GETFL) & O_ACCMODE;
}

/* By its name, as the program would: a file is then read from its start, and keeps its offset. */
static int copy_in(int fd, int to_fd, struct error *err)
{
    auto_free char *path = xformat("/proc/self/fd/%d", fd), *chunk = xalloc(CHUNK_BYTES);
    struct stat info;
    auto_close int file_fd =
        fstat(fd, &info) == 0 && S_ISREG(info.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    struct pollfd from = { .fd = file_fd >= 0 ? file_fd : fd, .events = POLLIN };
    for (size_t total_bytes = 0; total_bytes <= CONTENT_MAX_BYTES;) {
        ssize_t got = poll(&from, 1, -1) < 0 ? -1 : read(from.fd, chunk, CHUNK_BYTES);
        if (got == 0)
            return 0;
        if (got < 0 || fd_write_all(to_fd, chunk, (size_t)got) < 0)
            return error_set(err, errno, "cannot copy /dev/fd/%d to a temporary file", fd);
        total_bytes += (size_t)got;
    }
    return error_set(err, 0,
                     "/dev/fd/%d is read before the program starts, and has over %s\n"
                     "use a file, or pipe it to the program",
                     fd, units_show_size(CONTENT_MAX_BYTES).text);
}

static int make_folder(struct descriptors *descriptors, struct error *err)
{
    auto_free char *parent = folder_private("/tmp", "rrun-descriptors");
    struct digest_hex name = random_hex(FOLDER_NAME_DIGITS);
    if (!parent || (descriptors->folder_fd = folder_make_locked(parent, name.text, 0700)) < 0)
        return error_set(err, errno, "cannot make a private folder in /tmp");
    descriptors->folder = path_join(parent, name.text);
    return 0;
}

/* Gives the file's name, or NULL. */
static const char *file_for(struct descriptors *descriptors, int fd, struct error *err)
{
    for (size_t i = 0; i < descriptors->fds.count; i++)
        if (descriptors->fds.items[i] == fd)
            return descriptors->files.items[i];
    if (access_of(fd) == O_RDWR) {
        error_format(err, 0,
                     "/dev/fd/%d is open for both reading and writing, and a descriptor travels "
                     "only one way\nopen it with < or >, or name a file",
                     fd);
        return NULL;
    }
    if (!descriptors->folder && make_folder(descriptors, err) < 0)
        return NULL;
    strings_format(&descriptors->files, "%s/%d", descriptors->folder, fd);
    array_push(&descriptors->fds, fd);
    const char *path = descriptors->files.items[descriptors->files.count - 1];
    auto_close int file_fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file_fd < 0)
        error_format(err, errno, "cannot make %s", path);
    return file_fd < 0 || (access_of(fd) == O_RDONLY && copy_in(fd, file_fd, err) < 0) ? NULL
                                                                                       : path;
}

int descriptors_open(const char *const *words, struct descriptors *ret, struct error *err)
{
    *ret = (struct descriptors){ .folder_fd = -1 };
    for (; words && *words; words++) {
        size_t start;
        int fd = descriptor_named_by(*words, &start);
        fd = is_inherited(fd) ? fd : -1;
        const char *file = fd < 0 ? "" : file_for(ret, fd, err);
        if (!file)
            return -1;
        strings_format(&ret->words, "%.*s%s", (int)(fd < 0 ? strlen(*words) : start), *words, file);
    }
    return 0;
}

int descriptors_deliver(const struct descriptors *descriptors, struct error *err)
{
    for (size_t i = 0; i < descriptors->fds.count; i++) {
        int fd = descriptors->fds.items[i];
        if (access_of(fd) != O_WRONLY)
            continue;
        auto_close int file_fd = open(descriptors->files.items[i], O_RDONLY | O_CLOEXEC);
        /* As with stdout, a reader may leave early. */
        if ((file_fd < 0 || fd_copy(file_fd, fd) < 0) && errno != EPIPE)
            return error_set(err, errno, "cannot pass on what the program wrote to /dev/fd/%d", fd);
    }
    return 0;
}

void descriptors_clear(struct descriptors *descriptors)
{
    if (descriptors->folder)
        (void)folder_remove(AT_FDCWD, descriptors->folder);
    fd_close(&descriptors->folder_fd);
    free(descriptors->folder);
    free(descriptors->fds.items);
    strings_clear(&descriptors->words);
    strings_clear(&descriptors->files);
}

/* Build tools leak descriptors into every test, so one counts only if the program names it: by its
 * path, or as a shell does for `>&3`. */
static int find_missed(const char *output)
{
    static const char bad[] = ": Bad file descriptor", folder[] = "/fd/";
    for (const char *at = output, *end; *at; at++) {
        bool begins_word = at == output || at[-1] == ' ';
        const char *digits = string_after(at, folder);
        int fd = number_from(digits ? digits : at, &end);
        if ((digits || (begins_word && string_after(end, bad))) && is_inherited(fd))
            return fd;
    }
    return -1;
}

char *descriptors_hint(struct buffer *output)
{
    int fd = find_missed(buffer_text(output));
    return fd < 0 ? NULL
                  : xformat("the program did not get descriptor %d, which is open here; it travels "
                            "if an argument of its own names it, as /dev/fd/%d",
                            fd, fd);
}
