/* The tests of a run, read from the sources on the command line. */
#pragma once

#include "base/error.h"
#include "controller/model/test.h"

enum {
    CATALOG_MAX_TESTS = 10 * 1000 * 1000
};

struct catalog {
    const char *cwd;          /* the caller's; set before the first source is read */
    const char *build_config; /* for ctest -C, or NULL */
    const int64_t *gpus;      /* of --gpus, or NULL */
    struct tests tests;
    struct strings warnings;

    struct arena arena;
    struct catalog_name *names;

    ARRAY(struct pattern *) patterns;
};

int catalog_read(struct catalog *catalog, const char *source, struct error *err);
void catalog_clear(struct catalog *catalog);

/* The rest is for the readers of each kind of source. */

/* Keeps a copy of `test`. A name that is taken gets a number after it. */
int catalog_add(struct catalog *catalog, struct test test, struct error *err);
const struct test *catalog_find(const struct catalog *catalog, const char *name);
const char *const *catalog_keep_list(struct catalog *catalog, const struct strings *list);
/* The absolute folder that a list's or manifest's relative paths start at. */
const char *catalog_folder_of(struct catalog *catalog, const char *file);
/* Spells a relative program, also behind wrappers, so that it is found in `folder` from `cwd`. If
 * it is not in `folder`, a bare name is left to PATH, and a path that leads somewhere from `cwd` is
 * left too. */
void command_find_program(struct strings *words, const char *folder, const char *cwd);

/* The traits of a test that asks for nothing. */
extern const struct test_traits test_plain_traits;

int executable_read(struct catalog *catalog, const char *path, struct error *err);
int folder_read(struct catalog *catalog, const char *folder, struct error *err);
int list_read(struct catalog *catalog, const char *path, struct error *err);
int manifest_read(struct catalog *catalog, const char *path, struct error *err);
int ctest_read(struct catalog *catalog, const char *folder, struct error *err);
