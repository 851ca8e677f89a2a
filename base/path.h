/* Paths as text. Nothing here touches the file system. */
#pragma once

#include "base/memory.h"

/* `path` itself if it is absolute, else `path` below `folder`. */
char *path_join(const char *folder, const char *path) NEVER_NULL;
char *path_parent(const char *path) NEVER_NULL;
const char *path_name(const char *path) NEVER_NULL;
/* What follows `folder` in `path`: "" for the folder itself, NULL for a path outside it. */
const char *path_below(const char *path, const char *folder);
/* `folders` ends with NULL. */
bool path_below_any(const char *path, const char *const *folders);
/* Absolute, of a length that Linux takes, and free of ".", ".." and doubled or closing slashes. */
bool path_is_clean(const char *path);
/* One component, and neither "." nor "..". */
bool path_is_name(const char *name);
/* A clean path, as seen from a descriptor of its root. */
const char *path_from_root(const char *path) NEVER_NULL;
