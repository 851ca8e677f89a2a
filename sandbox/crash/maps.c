#include "sandbox/crash/maps.h"

#include "base/fd.h"
#include "base/files.h"
#include "sandbox/sandbox.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    MAPS_MAX_BYTES = 16 * 1024 * 1024,
    CHUNK_BYTES = 1024 * 1024
};

static char *skip_field(char *at)
{
    at += strcspn(at, " ");
    return at + strspn(at, " ");
}

/* "START-END rwxp OFFSET DEVICE INODE PATH" */
static void add_line(struct maps *maps, char *line)
{
    struct mapping mapping = { .start = strtoull(line, &line, 16) };
    if (*line != '-')
        return;
    mapping.end = strtoull(line + 1, &line, 16);
    if (strlen(line) < sizeof " rwxp")
        return;
    mapping.readable = line[1] == 'r';
    mapping.writable = line[2] == 'w';
    mapping.executable = line[3] == 'x';
    mapping.offset = strtoull(line + 5, &line, 16);
    mapping.path = skip_field(skip_field(skip_field(line)));
    array_push(&maps->list, mapping);
}

void maps_read(pid_t pid, struct maps *ret)
{
    auto_free char *path = xformat("/proc/%d/maps", pid);
    auto_buffer struct buffer text = { 0 };
    (void)file_read(AT_FDCWD, path, MAPS_MAX_BYTES, &text);
    *ret = (struct maps){ .text = xstrndup(buffer_text(&text), text.size) };
    char *rest = ret->text;
    for (char *line; (line = strsep(&rest, "\n"));)
        add_line(ret, line);
}

void maps_clear(struct maps *maps)
{
    free(maps->list.items);
    free(maps->text);
    *maps = (struct maps){ 0 };
}

const struct mapping *maps_find(const struct maps *maps, uint64_t address)
{
    array_each(mapping, &maps->list)
        if (address >= mapping->start && address < mapping->end)
            return mapping;
    return NULL;
}

bool mapping_is_temporary(const struct mapping *mapping)
{
    return string_ends_with(mapping->path, " (deleted)") ||
           string_after(mapping->path, SANDBOX_HOME "/");
}

const struct mapping *maps_first_of_file(const struct maps *maps, const struct mapping *mapping)
{
    /* The kernel leaves holes between a program's segments, and a loader may fill them. */
    while (mapping > maps->list.items && string_is(mapping[-1].path, mapping->path) &&
           mapping[-1].offset <= mapping->offset)
        mapping--;
    return mapping;
}

ssize_t memory_transfer(pid_t pid, uint64_t address, void *data, size_t size, bool writes)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process */
    struct iovec ours = { data, size }, theirs = { (void *)(uintptr_t)address, size };
    ssize_t done = (writes ? process_vm_writev : process_vm_readv)(pid, &ours, 1, &theirs, 1, 0);
    if (done >= 0 || errno != EPERM)
        return done;
    /* Docker 20.10 denies those calls. The file comes second, as it is slower and also reaches a
     * device's memory. */
    auto_free char *path = xformat("/proc/%d/mem", pid);
    auto_close int fd = open(path, (writes ? O_WRONLY : O_RDONLY) | O_CLOEXEC);
    if (fd >= 0)
        done =
            writes ? pwrite(fd, data, size, (off_t)address) : pread(fd, data, size, (off_t)address);
    errno = fd < 0 ? EPERM : EFAULT;
    return done;
}

struct memory_copy memory_copy(pid_t pid, uint64_t address, size_t size)
{
    char *bytes = xalloc(size + 1);
    ssize_t got = memory_transfer(pid, address, bytes, size, false);
    return (struct memory_copy){ address, got < 0 ? 0 : (size_t)got, bytes };
}

bool memory_read(pid_t pid, uint64_t address, void *ret, size_t size)
{
    return memory_transfer(pid, address, ret, size, false) == (ssize_t)size;
}

uint64_t memory_find(pid_t pid, uint64_t start, uint64_t end, const void *bytes, size_t size)
{
    uint64_t address = 0;
    for (; start < end && !address; start += CHUNK_BYTES) {
        struct memory_copy chunk =
            memory_copy(pid, start, SMALLER(end - start, CHUNK_BYTES + size));
        const char *found = memmem(chunk.bytes, chunk.size, bytes, size);
        address = found ? start + (uint64_t)(found - chunk.bytes) : 0;
        free(chunk.bytes);
    }
    return address;
}
