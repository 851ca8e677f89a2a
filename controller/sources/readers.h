/* One reader for each kind of source. Each adds to the catalog, and knows nothing of the others'
 * names or extensions. */
#pragma once

#include "controller/sources/catalog.h"

/* For a build tool to list its tests. */
#define SOURCE_LISTING_TIMEOUT_MS (10ULL * 60 * 1000)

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
/* A test's working folder: `path` as seen from `base`, with its links resolved if it exists. */
const char *source_keep_folder(struct catalog *catalog, const char *base, const char *path);
/* The test's links, which are made on first use. */
struct test_links *source_links_of(struct catalog *catalog, struct test *test);
/* Rounds up. Anything but a positive time gives 0, which is no limit. */
uint64_t source_timeout_ms(double seconds);
