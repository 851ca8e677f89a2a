/* For a test that brings a driver: small files that the agent has made for it, and mounts that keep
 * it from the runner's driver. See sandbox_spec. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

/* Writes the files below `layer`, which is to be the overlay's lowest. */
int covers_write_files(const struct strings *pairs, const char *layer, struct error *err);
/* `root` must have all of its other mounts. What is not there needs no cover. */
int covers_mount(const struct strings *pairs, const char *layer, const char *root,
                 struct error *err);
