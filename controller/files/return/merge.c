#include "controller/files/return/merge.h"

#include "base/digest.h"
#include "base/fd.h"
#include "base/loop.h"
#include "base/path.h"
#include "controller/files/find/counters.h"
#include "controller/files/return/gcda.h"
#include "controller/files/return/profraw.h"

#include <sys/stat.h>
#include <unistd.h>

enum {
    APPENDED_MAX_BYTES = 1024 * 1024,
    COUNTERS_MAX_BYTES = 1024 * 1024 * 1024
};

/* Gives false if the file is shorter, or cannot be read. */
static bool digest_start(int fd, uint64_t size, struct digest *ret)
{
    loop_expect_off("comparing a written file");
    struct hasher hasher;
    hasher_start(&hasher);
    char chunk[64 * 1024];
    for (uint64_t offset = 0; offset < size;) {
        ssize_t got = pread(fd, chunk, SMALLER(sizeof chunk, size - offset), (off_t)offset);
        if (got <= 0)
            return false;
        hasher_add(&hasher, chunk, (size_t)got);
        offset += (size_t)got;
    }
    *ret = hasher_finish(&hasher);
    return true;
}

bool merge_starts_as_before(int fd, const Rrun__Before *before)
{
    struct digest digest;
    return before && before->digest.len == sizeof digest &&
           digest_start(fd, before->size, &digest) &&
           memcmp(&digest, before->digest.data, sizeof digest) == 0;
}

bool merge_read_appended(int written_fd, const Rrun__Before *before, struct buffer *out)
{
    struct stat info;
    return before && fstat(written_fd, &info) == 0 && (uint64_t)info.st_size > before->size &&
           (uint64_t)info.st_size - before->size <= APPENDED_MAX_BYTES &&
           merge_starts_as_before(written_fd, before) &&
           lseek(written_fd, (off_t)before->size, SEEK_SET) >= 0 &&
           fd_read_all(written_fd, APPENDED_MAX_BYTES, out) == 0;
}

static int join_appends(const struct versions *versions, int out_fd)
{
    return fd_copy(versions->here_fd, out_fd) < 0 ||
                   lseek(versions->written_fd, (off_t)versions->before->size, SEEK_SET) < 0
               ? -1
               : fd_copy(versions->written_fd, out_fd);
}

static int write_sum(const struct versions *versions, int out_fd)
{
    return fd_write_all(out_fd, versions->sum.data, versions->sum.size);
}

static bool read_whole(int fd, struct buffer *out)
{
    bool is_read = fd_read_all(fd, COUNTERS_MAX_BYTES, out) == 0;
    return lseek(fd, 0, SEEK_SET) == 0 && is_read;
}

/* Counts add up only if the test began at zero. A profile without %m is written afresh by each run,
 * so the last one stands, unless its name has a pid that two runners happened to share. */
static bool add_counts(struct versions *versions)
{
    const char *name = path_name(versions->path);
    bool is_counter_file = counters_is_file(name), is_profile = string_ends_with(name, ".profraw");
    auto_buffer struct buffer here = { 0 }, written = { 0 };
    if ((is_counter_file ? versions->before != NULL : !is_profile) ||
        !read_whole(versions->here_fd, &here) || !read_whole(versions->written_fd, &written))
        return false;
    /* A program that crashes leaves the file that it opened empty. */
    if (!written.size && is_counter_file) {
        buffer_add(&versions->sum, here.data, here.size);
        return true;
    }
    if (!is_profile)
        return gcda_add(&here, &written, &versions->sum);
    if (is_counter_file || (!versions->before && strpbrk(name, "0123456789")))
        return profraw_add(&here, &written, &versions->sum);
    buffer_add(&versions->sum, buffer_text(&written), written.size);
    return profraw_is_profile(&here);
}

merge_function *merge_find(struct versions *versions)
{
    if (add_counts(versions))
        return write_sum;
    return merge_starts_as_before(versions->written_fd, versions->before) &&
                   merge_starts_as_before(versions->here_fd, versions->before)
               ? join_appends
               : NULL;
}

bool merge_are_equal(const struct versions *versions)
{
    struct stat here, written;
    struct digest one, other;
    return fstat(versions->here_fd, &here) == 0 && fstat(versions->written_fd, &written) == 0 &&
           here.st_size == written.st_size &&
           digest_start(versions->here_fd, (uint64_t)here.st_size, &one) &&
           digest_start(versions->written_fd, (uint64_t)here.st_size, &other) &&
           digest_equal(&one, &other);
}
