/* Small steps on mounts and namespaces, each with an error that says what failed. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/mount.h>
#include <sys/types.h>

int mount_new(const char *type, const char *target, unsigned long flags, const char *options,
              struct error *err);
/* Binds `source` with everything below it. A missing `target` is made, as a folder or a file. */
int mount_bind(const char *source, const char *target, struct error *err);
int mount_make_read_only(const char *target, struct error *err);
/* Makes a folder or a file, by `kind`, unless one is there. A link is refused. */
int mount_make_point(const char *path, mode_t kind, struct error *err);
/* Moves or binds, by `flags`, onto a `target` that is known to be there and to be no link. */
int mount_attach(const char *source, const char *target, unsigned long flags, struct error *err);
/* Both make missing parents, and leave a `target` that is there already. */
int mount_make_link(const char *link, const char *target, struct error *err);
int mount_copy_link(const char *source, const char *target, struct error *err);
/* Shows `source` at `target`, read-only, or gives false and leaves `target` as it was. */
bool mount_cover(const char *source, const char *target);
/* Leaves for a new user namespace in which this process keeps its ids. */
int namespace_enter_user(int more_flags, struct error *err);
/* The same, with every user and group that there is. It takes the right to change ids. */
int namespace_enter_user_as_root(int more_flags, struct error *err);
