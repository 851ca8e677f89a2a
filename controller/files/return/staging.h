/* Holds new files and links until they are put in place. Each waits in the folder that it is for,
 * or in the nearest one above it, so that a rename can move it and it inherits the right group and
 * ACL. Failures give -1 or NULL, and set errno. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

/* Folders are below `top`. With a `cache_dir`, a later call can clean up if this one is killed. */
struct staging *staging_new(const char *top, const char *cache_dir);
/* Removes all that was not moved. Takes NULL. */
void staging_free(struct staging *staging);

struct staged *staging_add_link(struct staging *staging, const char *folder, const char *target,
                                int64_t mtime_ns);
/* The caller writes to `ret_fd`, which it does not own, and then ends the file. */
struct staged *staging_begin_file(struct staging *staging, const char *folder, int *ret_fd);
/* The file gets the owner of `replaced`, unless that is NULL. */
int staging_end_file(struct staged *staged, mode_t mode, struct timespec mtime,
                     const struct stat *replaced);
/* Takes the descriptor of a file in `folder` that was changed where it is, for the next seal. */
int staging_add_changed(struct staging *staging, const char *folder, int fd);
/* Readies all that has been ended for what follows. If `is_durable`, it is on the disk as well. */
int staging_seal(struct staging *staging, bool is_durable);

int staging_open(struct staged *staged);
/* NULL for a file. */
const char *staging_link_target(const struct staged *staged);
/* Replaces whatever file has that name. */
int staging_move(struct staged *staged, int dir_fd, const char *name);
/* Removes all that was not moved. */
void staging_drop_rest(struct staging *staging);
