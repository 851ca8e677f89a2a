/* Another process's address space: what is mapped where, and copies of its memory. */
#pragma once

#include "base/memory.h"

#include <sys/types.h>

struct mapping {
    uint64_t start, end, offset;
    bool readable, writable, executable;
    const char *path; /* a file, a name such as "[vdso]", or "" */
};

struct maps {
    ARRAY(struct mapping) list; /* in order of address */
    char *text;
};

struct memory_copy {
    uint64_t address;
    size_t size;
    char *bytes;
};

/* The maps stay empty if the process does not let them be read. */
void maps_read(pid_t pid, struct maps *ret);
void maps_clear(struct maps *maps);
#define auto_maps __attribute__((cleanup(maps_clear)))
const struct mapping *maps_find(const struct maps *maps, uint64_t address);
/* Whether it is of a file that does not outlast the test: a deleted one, or one in its home. */
bool mapping_is_temporary(const struct mapping *mapping);
/* The first mapping of the same load of the same file. */
const struct mapping *maps_first_of_file(const struct maps *maps, const struct mapping *mapping);

/* As pread() or pwrite() on its memory. EPERM means that the process lets nobody do so. */
ssize_t memory_transfer(pid_t pid, uint64_t address, void *data, size_t size, bool writes);
/* Copies as much as can be read. The caller frees `bytes`. */
struct memory_copy memory_copy(pid_t pid, uint64_t address, size_t size);
/* Gives whether all of it could be read. */
bool memory_read(pid_t pid, uint64_t address, void *ret, size_t size);
/* Gives the first address from `start` on at which the bytes lie, wholly before `end`, or 0. */
uint64_t memory_find(pid_t pid, uint64_t start, uint64_t end, const void *bytes, size_t size);
