/* Whether a folder holds one whole driver. A loader passes over a driver that it cannot load, and
 * tests then skip themselves, so what is wrong must be said before they run. */
#pragma once

#include "controller/drivers/contents.h"

/* `is_unpacked` says that it was made of packages. Adds to `warnings` what may be wrong. */
int driver_check(const struct file_layer *layer, const struct driver_contents *contents,
                 bool is_unpacked, struct strings *warnings, struct error *err);
