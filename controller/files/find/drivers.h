/* A GPU driver's libraries are the runner's. Whoever builds one in their workspace must be told,
 * or a broken driver would pass its tests. */
#pragma once

#include "controller/files/find/inventory.h"
#include "controller/files/find/wishes.h"

/* Whether --send names the file, or a folder above it. */
bool driver_is_sent(struct workspace *workspace, const struct wishes *wishes, const char *path);
/* For a library that is being withheld. */
void driver_warn(const struct inventory *inventory, const char *path);
/* For those in the folders that the loader will search. */
void drivers_warn_on_search_path(const struct inventory *inventory, const struct wishes *wishes);
