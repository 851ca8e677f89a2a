/* Removes the temporary files of calls that were killed. While a call has any, it holds the lock on
 * a list of their folders in rrun's cache. Without a cache to write in there is no list. */
#pragma once

#include "base/path_set.h"

struct leftovers {
    const char *cache_dir; /* NULL to keep no list */
    char prefix[32];       /* of the name of each temporary file, and the name of the list */
    int fd;
    struct path_set folders;
};

void leftovers_init(struct leftovers *list, const char *cache_dir);
/* Comes before a temporary file is made in the folder. */
void leftovers_add_folder(struct leftovers *list, const char *folder);
void leftovers_sync(const struct leftovers *list);
/* Once the temporary files are gone. */
void leftovers_clear(struct leftovers *list);

/* One system call, which mostly says no. */
bool leftovers_may_exist(const char *cache_dir);
/* Not for the loop. */
void leftovers_sweep(const char *cache_dir);
