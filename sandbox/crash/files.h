/* How a crash's describer opens the test's programs and libraries. */
#pragma once

#include "base/fd.h"

/* Zeroed, it stands for the init's own view of the files. */
struct described_files {
    int (*open)(void *context, const char *path);
    /* What the test knows a mapped file as, or NULL if that is its real path. */
    char *(*name)(void *context, const char *real);
    void *context;
    int fds[FD_PASS_MAX]; /* which `open` needs */
    size_t fd_count;
};

/* For the rest of this process's life, since libdw's callbacks have no place for it. */
void described_files_use(const struct described_files *files);
int described_files_open(const char *path);
