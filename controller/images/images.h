/* From what --image names to a layer: a folder on this machine that stands for "/". */
#pragma once

#include "controller/files/find/layers.h"
#include "controller/files/find/settings.h"
#include "controller/images/store.h"
#include "proto/layers.h"

#define IMAGE_OF_CALLER "caller"

struct image {
    struct file_layer layer;
    struct stored stored;
};

/* Whether the value is a path, and not a word or a registry's reference. */
bool image_is_path(const char *given);
/* Where such a path leads. */
char *image_locate(const char *given, const char *cwd);
/* For anything but IMAGE_OF_RUNNER. It may fetch and unpack, so it is not for a running loop. The
 * caller clears the image in any case. */
int image_open(const char *given, const struct file_settings *settings, struct image *ret,
               struct error *err);
/* Opens the layer of a record again, if a call with this cache has served it and it is still there.
 * The message must outlive the image, which the caller clears in any case. */
bool image_recall(const Rrun__Layer *recorded, const struct file_settings *settings,
                  struct image *ret);
void image_clear(struct image *image);
