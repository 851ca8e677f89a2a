/* stdout's FILE is found by its shape and not by its symbol, so that this needs no ELF parser and
 * also works for a stripped static program. The layout is part of glibc's ABI. */
#include "sandbox/crash/unflushed.h"

#include "base/path.h"
#include "base/strings.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define FILE_MAGIC 0xFBAD0000U
#define FILE_MAGIC_MASK 0xFFFF0000U
enum {
    DATA_MAX_BYTES = 4 * 1024 * 1024
};

static bool holds_output(const FILE *file)
{
    uintptr_t buffer = (uintptr_t)file->_IO_buf_base, first = (uintptr_t)file->_IO_write_base,
              next = (uintptr_t)file->_IO_write_ptr, end = (uintptr_t)file->_IO_buf_end;
    return ((unsigned)file->_flags & FILE_MAGIC_MASK) == FILE_MAGIC &&
           file->_fileno == STDOUT_FILENO && buffer <= first && first < next && next <= end;
}

static struct memory_copy search(pid_t pid, const struct mapping *data, size_t max_bytes)
{
    struct memory_copy found = { 0 };
    struct memory_copy copy =
        memory_copy(pid, data->start, SMALLER(data->end - data->start, DATA_MAX_BYTES));
    for (size_t at = 0; at + sizeof(FILE) <= copy.size && !found.bytes; at += _Alignof(FILE)) {
        const FILE *file = (const void *)(copy.bytes + at);
        if (!holds_output(file))
            continue;
        uintptr_t next = (uintptr_t)file->_IO_write_ptr;
        size_t size = SMALLER(next - (uintptr_t)file->_IO_write_base, max_bytes);
        found = memory_copy(pid, next - size, size);
    }
    free(copy.bytes);
    return found;
}

static bool is_libc(const char *path)
{
    return string_after(path_name(path), "libc.so") || string_after(path_name(path), "libc-2.");
}

struct memory_copy unflushed_find(pid_t pid, const struct maps *maps, size_t max_bytes)
{
    bool is_static = true;
    array_each(mapping, &maps->list)
        is_static &= !is_libc(mapping->path);
    struct memory_copy found = { 0 };
    array_each(mapping, &maps->list) {
        /* Reading a device's memory could hang, or change what it does. */
        bool may_hold_it = is_static ? mapping->path[0] == '/' && !path_below(mapping->path, "/dev")
                                     : is_libc(mapping->path);
        if (!found.bytes && mapping->writable && may_hold_it)
            found = search(pid, mapping, max_bytes);
    }
    return found;
}
