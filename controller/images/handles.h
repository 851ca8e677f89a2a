/* Lets `repro` find the folder from which a recorded job's layer was served. A record comes from a
 * runner, which must not be able to name a folder here. So it holds a handle, which only this cache
 * can make or read. */
#pragma once

#include "controller/images/store.h"

/* The same each time for one folder. */
char *handle_make(const char *cache_dir, const char *folder);
/* The folder, or NULL. If it is in the store, `ret_stored` holds it. */
char *handle_find(const char *cache_dir, const char *handle, struct stored *ret_stored);
