/* One reader for each kind of source. Each adds to the catalog, and knows nothing of the others'
 * names or extensions. */
#pragma once

#include "controller/sources/catalog.h"

int executable_read(struct catalog *catalog, const char *path, struct error *err);
int folder_read(struct catalog *catalog, const char *folder, struct error *err);
int list_read(struct catalog *catalog, const char *path, struct error *err);
int manifest_read(struct catalog *catalog, const char *path, struct error *err);
int ctest_read(struct catalog *catalog, const char *folder, struct error *err);
int meson_read(struct catalog *catalog, const char *folder, struct error *err);

/* Spells a relative program, also behind wrappers, so that it is found in `folder` from `cwd`. If
 * it is not in `folder`, a bare name is left to PATH, and a path that leads somewhere from `cwd` is
 * left too. */
void command_find_program(struct strings *words, const char *folder, const char *cwd);
