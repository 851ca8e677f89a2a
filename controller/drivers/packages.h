/* A driver that comes as Debian packages or tarballs, which are unpacked into one folder. */
#pragma once

#include "base/strings.h"
#include "controller/images/store.h"

/* Adds the paths of those that lie directly in the folder, by their names. */
void packages_list(const char *folder, struct strings *paths);
/* Unpacks them unless that was done before, and they have not changed since. */
int packages_unpack(const struct strings *paths, const char *cache_dir, struct stored *ret,
                    struct error *err);
