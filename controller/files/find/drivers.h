/* A GPU driver's libraries are the runner's, unless a layer has them. Whoever builds one must be
 * told, or a broken driver would pass its tests. */
#pragma once

#include "controller/files/find/finder.h"
#include "controller/files/find/mentions.h"
#include "controller/files/find/tree.h"

/* Whether --send names the file, or a folder above it. */
bool driver_is_sent(struct file_facts *facts, const struct mentions *mentions, const char *path);
/* Whether a search path's folder belongs to an installed driver, as /usr/local/nvidia/bin does. */
bool driver_is_installed_at(const char *folder);
/* Whether one of the caller's files must not be served on demand. */
bool driver_withholds(const struct tree *tree, const char *path);
/* For a library that is being withheld. */
void driver_warn(const struct tree *tree, const char *path);
/* For those in the folders that the loader will search. */
void drivers_warn_on_search_path(struct finder *finder, const struct tree *tree,
                                 const struct mentions *mentions);
