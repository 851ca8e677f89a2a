/* Which of a process's memory goes into its core file, and the copying. */
#pragma once

#include "sandbox/crash/maps.h"

#include <elf.h>

struct core_memory {
    ARRAY(Elf64_Phdr) segments;
    uint64_t end;            /* of their bytes in the file */
    uint64_t left_out_bytes; /* for want of room or time */
};

/* Writes from `ret->end` on, and at most up to `max_bytes`. The mapping that holds `sp` goes first,
 * and then the others, the smallest first. No mapping of a device is ever read. */
void core_memory_write(int fd, pid_t tid, const struct maps *maps, uint64_t sp, uint64_t max_bytes,
                       struct core_memory *ret);
