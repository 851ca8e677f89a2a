/* The tests of a run, each with a name of its own. sources.h fills it. */
#pragma once

#include "base/error.h"
#include "controller/model/test.h"

enum {
    CATALOG_MAX_TESTS = 10 * 1000 * 1000
};

struct catalog {
    const char *cwd;          /* the caller's; set before the first source is read */
    const char *build_config; /* for ctest -C, or NULL */
    const char *pytest;       /* of --pytest, or NULL */
    const int64_t *gpus;      /* of --gpus, or NULL */
    int64_t gpu_slots;        /* of --gpu-slots, or 0 */
    bool splits_cases;        /* --cases */
    const char *lit;          /* of --lit, or NULL */
    bool skips_pin_conflict;
    /* May change each test before it is added; may be NULL. */
    void (*adapt)(struct catalog *catalog, struct test *test, const void *context);
    const void *adapt_context;
    struct tests tests;
    struct strings warnings;
    struct strings unsplit; /* "NAME (FRAMEWORK)" of each binary that --cases would split */

    struct arena arena;
    struct catalog_name *names;

    ARRAY(struct pattern *) patterns;
};

/* Gives a listed case a number after its name, if a test of another source has that name. The case
 * must last as long as the catalog. */
void catalog_name_case(struct catalog *catalog, struct test *test);
void catalog_clear(struct catalog *catalog);

/* The rest is for the readers of each kind of source. */

/* Keeps a copy of `test`. A name that is taken gets a number after it. */
int catalog_add(struct catalog *catalog, struct test test, struct error *err);
const struct test *catalog_find(const struct catalog *catalog, const char *name);
const char *const *catalog_keep_list(struct catalog *catalog, const struct strings *list);
/* The absolute folder that a list's or manifest's relative paths start at. */
const char *catalog_folder_of(struct catalog *catalog, const char *file);