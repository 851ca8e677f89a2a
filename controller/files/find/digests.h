/* The digests of the caller's files, kept between calls so that an unchanged file is not read. */
#pragma once

#include "base/digest.h"
#include "controller/files/find/facts.h"

struct digests {
    const char *folder;
    int fd;
    bool opened, distrusted;
    struct known_digest *known; /* this call's own, which need not be old enough to keep */
    struct arena arena;
};

/* A file on its way through the hasher. It is read in steps, so that the loop keeps turning. */
struct reading {
    int fd; /* -1 when idle */
    struct stamp stamp;
    bool settled;
    uint64_t size;
    struct hasher hasher;
};

enum {
    READING_STEP_BYTES = 8 * 1024 * 1024
};

void digests_init(struct digests *digests, const char *folder);
/* From now on every file is read again. */
void digests_distrust(struct digests *digests);
void digests_clear(struct digests *digests);
bool digests_find(struct digests *digests, const char *path, const struct stamp *stamp,
                  struct digest *ret);

/* Takes the descriptor. */
void reading_start(struct reading *reading, int fd);
/* Reads up to `*budget_bytes`, and lowers it. Gives 1 with the digest of the first reading->size
 * bytes, 0 if there is more to read, or -1 with errno. */
int reading_step(struct reading *reading, struct digests *digests, const char *path,
                 int64_t *budget_bytes, struct digest *ret);
