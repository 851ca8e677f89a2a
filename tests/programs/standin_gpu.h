/* A stand-in GPU's node is a plain file, with a byte for each GiB of memory. A process holds that
 * GiB by a lock on the byte, so it is freed at its exit. A byte that is not 0 is leaked memory. */
#pragma once

#include <fcntl.h>
#include <unistd.h>

enum {
    GPU_GIB = 80,
    LOOKS_AT = 100,  /* a byte that counts how often NVML was asked for the processes */
    STARTS_AT = 101, /* and how often it was started */
    ALLOCATING_AT = 102
};

static inline unsigned char byte_at(int fd, int place)
{
    unsigned char byte = 0;
    return pread(fd, &byte, 1, place) == 1 ? byte : 0;
}

static inline void count_up(int fd, int place)
{
    unsigned char byte = (unsigned char)(byte_at(fd, place) + 1);
    if (pwrite(fd, &byte, 1, place) != 1)
        _exit(2);
}

/* 0 if nobody holds it. */
static inline pid_t holder_of(int fd, int gib)
{
    struct flock lock = { .l_type = F_WRLCK, .l_start = gib, .l_len = 1 };
    return fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : 0;
}
