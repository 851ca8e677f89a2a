/* From what --driver names to a layer: the driver's folder, and what leads the loaders to it. */
#pragma once

#include "controller/images/images.h"

/* For anything but DRIVER_OF_RUNNER. It may unpack, so it is not for a running loop. The caller
 * clears the result in any case. */
int driver_open(const char *given, const struct file_settings *settings, struct image *ret,
                struct error *err);
