/* Lets a test start from what earlier tests wrote. Such a folder holds each file at its absolute
 * path, and a list of what was deleted. */
#pragma once

#include "controller/files/find/tree.h"

/* A line that names the format, then paths that each end with a NUL, in falling order by strcmp().
 * That puts a folder after what it held, and lets one path be looked up without reading them all.
 */
#define DELETED_LIST_NAME ".rrun-deleted"
#define DELETED_LIST_HEADER "rrun deleted files, format 1\n"

/* Where the newest of the folders holds a file at `path`, or NULL. */
char *earlier_find(struct file_facts *facts, const struct strings *folders, const char *path);
/* Whether something is at `path` once the folders, a list that may be NULL, lie over the caller's
 * files. */
bool earlier_exists(struct file_facts *facts, const char *const *folders, const char *path);
int earlier_add(struct tree *tree, struct file_facts *facts, const char *folder, struct error *err);
