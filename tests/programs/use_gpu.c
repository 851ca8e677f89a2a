/* use_gpu NODE STEP...: a test of a stand-in GPU. The steps:
 *
 *     N        takes N GiB, or fails as CUDA would
 *     quiet    from now on, fails without a word
 *     skip     from now on, skips itself in place of failing
 *     seen     waits until the agent has looked
 *     hold     says so, and waits for the end of its input
 *     leak     leaves its memory taken
 *     lonely   fails if anybody else holds memory */
#include "standin_gpu.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_mine[GPU_GIB];

static bool lock(int fd, int place, int command, short type)
{
    return fcntl(fd, command, &(struct flock){ .l_type = type, .l_start = place, .l_len = 1 }) == 0;
}

static int count_free(int fd)
{
    int count = 0;
    for (int gib = 0; gib < GPU_GIB; gib++) {
        struct flock other = { .l_type = F_WRLCK, .l_start = gib, .l_len = 1 };
        fcntl(fd, F_GETLK, &other);
        count += other.l_type == F_UNLCK && !byte_at(fd, gib) && !is_mine[gib];
    }
    return count;
}

static bool allocate(int fd, long wanted)
{
    lock(fd, ALLOCATING_AT, F_SETLKW, F_WRLCK);
    bool fits = wanted <= count_free(fd);
    for (int gib = 0; fits && wanted && gib < GPU_GIB; gib++) {
        if (!is_mine[gib] && !byte_at(fd, gib) && lock(fd, gib, F_SETLK, F_WRLCK)) {
            is_mine[gib] = true;
            wanted--;
        }
    }
    lock(fd, ALLOCATING_AT, F_SETLK, F_UNLCK);
    return fits;
}

int main(int argc, char **argv)
{
    int fd = argc > 1 ? open(argv[1], O_RDWR) : -1, failure = 1, held = 0;
    bool is_quiet = false;
    if (fd < 0)
        return 2;
    for (char **step = argv + 2; *step; step++) {
        long wanted = strtol(*step, NULL, 10);
        is_quiet |= strcmp(*step, "quiet") == 0;
        failure = strcmp(*step, "skip") == 0 ? 77 : failure;
        if (wanted && !allocate(fd, wanted)) {
            fputs(is_quiet ? "" : "CUDA_ERROR_OUT_OF_MEMORY\n", stderr);
            return failure;
        }
        held += (int)wanted;
        for (int looks = byte_at(fd, LOOKS_AT);
             strcmp(*step, "seen") == 0 && (unsigned char)(byte_at(fd, LOOKS_AT) - looks) < 3;)
            usleep(2000);
        if (strcmp(*step, "hold") == 0 && write(STDOUT_FILENO, "holding\n", 8) == 8)
            while (getchar() != EOF)
                continue;
        for (int gib = 0; strcmp(*step, "leak") == 0 && gib < GPU_GIB; gib++)
            if (is_mine[gib])
                count_up(fd, gib);
        if (strcmp(*step, "lonely") == 0 && count_free(fd) + held < GPU_GIB)
            return 1;
    }
    return 0;
}
