/* Changing one [host NAME] section of a config file. All other bytes stay as their user wrote
 * them, and a power cut leaves the old file or the new. */
#pragma once

#include "base/error.h"

/* `keys` is the section's lines. The file is made if it is missing. */
int host_section_add(const char *path, const char *name, const char *keys, struct error *err);
int host_section_set(const char *path, const char *name, const char *key, const char *value,
                     struct error *err);
/* Comments in it stay. */
int host_section_remove(const char *path, const char *name, struct error *err);
