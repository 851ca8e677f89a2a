/* Which of a catalog's tests a run takes. */
#pragma once

#include "controller/sources/catalog.h"

struct selection {
    struct strings filters, excludes, labels, excluded_labels; /* globs */
    unsigned shard, shard_count; /* `shard` counts from 0; a count of 0 takes all */
    const struct strings *only;  /* sorted names, or NULL */
};

int selection_set_shard(struct selection *selection, const char *text, struct error *err);
/* Leaves the shard out of account. A GoogleTest binary is taken if any case of it might be. */
bool selection_matches(const struct selection *selection, const struct test *test);
bool selection_in_shard(const struct selection *selection, const struct test *test);
/* Marks the tests that are taken, and their fixtures' setups and cleanups. Gives how many matched,
 * in any shard; a GoogleTest binary does not count, as its cases do. */
size_t selection_apply(const struct selection *selection, struct catalog *catalog);
