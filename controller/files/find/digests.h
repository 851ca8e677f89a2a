/* The digests of the caller's files, kept between calls so that an unchanged file is not read. Any
 * number of threads may use the store at once. */
#pragma once

#include "base/digest.h"
#include "controller/files/find/facts.h"

#include <stdatomic.h>

/* Hashing fails with ECANCELED once `*stop` is set. */
struct digests *digests_new(const char *folder, const atomic_bool *stop);
/* From now on every file is read again. */
void digests_distrust(struct digests *digests);
void digests_free(struct digests *digests);

bool digests_find(struct digests *digests, const char *path, const struct stamp *stamp,
                  struct digest *ret);
/* Finds the digest of an open file, or else reads the file. The stamp's size is the number of bytes
 * that the digest covers. Gives -1 with errno on failure. */
int digests_read(struct digests *digests, const char *path, int fd, struct stamp *ret_stamp,
                 struct digest *ret);
