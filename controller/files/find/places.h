/* The kinds of path and of library that get special treatment. Paths are clean and absolute. */
#pragma once

#include "proto/driver_names.h"

/* In /proc, /sys or /dev: never sent. */
bool place_is_kernels(const char *path);
/* In /usr, /lib, /etc and their like, where the runner's own file comes first. */
bool place_is_system(const char *path);
/* Those, and the other folders in which the runner too may have software of that name. */
bool place_is_for_installing(const char *path);
/* A folder that holds far more than one project: /, /tmp, a home folder. `home` may be NULL. */
bool place_is_wide(const char *path, const char *home);
/* ~/.cache, ~/.config and their like, where every program keeps its files, tokens included. */
bool place_is_common_store(const char *path, const char *home);
