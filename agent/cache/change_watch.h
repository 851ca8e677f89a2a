/* Has the kernel report any change to a set of files and folders, so that they need not be looked
 * at. Each inode is watched, since a write can come through any of its hard links. None of this is
 * for the loop. */
#pragma once

#include "proto/message.h"

/* NULL if not every entry below `root_fd` can be watched. The other two take that. */
struct change_watch *change_watch_new(int root_fd, const Rrun__Entry *const *entries, size_t count);
/* Whether it watches, and nothing has happened since the last call. */
bool change_watch_saw_nothing(struct change_watch *watch);
void change_watch_free(struct change_watch *watch);
