/* Unpacks archives into a folder that stands for "/". No entry can reach outside that folder: links
 * on the way to an entry are followed inside it, as they will be for a test. Owners, devices,
 * FIFOs and set-user-id bits are left out, and the owner may read everything. */
#pragma once

#include "base/digest.h"
#include "base/error.h"

/* What has been unpacked into one folder. Both have limits. */
struct tar_totals {
    uint64_t entries, bytes;
};

struct tar_source {
    int fd;        /* a tar file: plain, or compressed with gzip, zstd, xz or bzip2 */
    bool is_layer; /* its whiteouts remove what earlier layers left */
    /* If not NULL, the digests that the file must have, and the tar inside its compression. */
    const struct digest *file_digest, *tar_digest;
    struct tar_totals *totals; /* of the archives before it, and is added to; may be NULL */
};

/* On failure the folder holds a part of the archive, and the error does not name the archive. */
int unpack_tar(int root_fd, const struct tar_source *source, struct error *err);

/* Gives a path below the root that is free of links, like "usr/lib", or "" for the root. Its last
 * names need not exist. Gives NULL with EXDEV if the path leads out of the root, and with ENOENT
 * if it leads through a link to nothing. */
char *root_resolve(int root_fd, const char *path);
