/* Reads which layers make one image of a folder: an OCI layout, or what `docker save` wrote. */
#pragma once

#include "base/digest.h"
#include "base/error.h"
#include "base/strings.h"

#include <jansson.h>

struct manifest_layer {
    char *path; /* below the folder */
    bool has_file_digest, has_tar_digest;
    struct digest file_digest, tar_digest;
};

struct image_manifest {
    struct digest id;                    /* of its config, which Docker calls the image's id */
    struct digest key;                   /* of its layers alone */
    json_t *variables;                   /* its Env, as an array of NAME=VALUE */
    ARRAY(struct manifest_layer) layers; /* the lowest first */
};

struct image_folder {
    int fd;
    bool is_unpacked; /* it came from an archive, so no link in it may lead out */
};

bool layout_is_in(int folder_fd);
/* `tag` may be NULL if there is only one image. The caller clears the manifest in any case. */
int layout_read(const struct image_folder *folder, const char *tag, struct image_manifest *ret,
                struct error *err);
void image_manifest_clear(struct image_manifest *manifest);

/* Opens one of the folder's regular files. */
int image_folder_open(const struct image_folder *folder, const char *path, struct error *err);
/* Reads "sha256:HEX". `text` may be NULL. */
bool digest_parse(const char *text, struct digest *ret);
