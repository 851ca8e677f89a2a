/* A folder of a recorded job's files, named by their digests, on their way from one runner to
 * another. */
#pragma once

#include "controller/debug/records/recorded.h"

struct spool {
    char *path; /* NULL until something is in it */
    int lock_fd;
};

int spool_download(struct spool *spool, const char *cache_dir, const struct recorded *recorded,
                   struct error *err);
void spool_remove(struct spool *spool);
#define auto_spool __attribute__((cleanup(spool_remove)))
