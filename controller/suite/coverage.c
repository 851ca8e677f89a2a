#include "controller/suite/coverage.h"

#include <uthash.h>

struct hole {
    const char *cause, *first_test;
    size_t count;
    UT_hash_handle hh;
};

void coverage_add(struct coverage *coverage, const char *test, const char *cell, const char *reason)
{
    auto_free char *cause = xformat("%s%s: %.*s", cell ? " on " : "", cell ? cell : "",
                                    (int)strcspn(reason, "\n"), reason);
    struct hole *hole;
    HASH_FIND_STR(coverage->holes, cause, hole);
    if (!hole) {
        hole = arena_new(&coverage->arena, struct hole, 1);
        *hole = (struct hole){ arena_strdup(&coverage->arena, cause), test };
        HASH_ADD_KEYPTR(hh, coverage->holes, hole->cause, strlen(cause), hole);
    }
    hole->count++;
}

void coverage_report(const struct coverage *coverage, struct results *results)
{
    for (const struct hole *hole = coverage->holes; hole; hole = hole->hh.next) {
        auto_free char *others = xformat(" and %zu more", hole->count - 1);
        results_notice(results, "coverage", "hole in coverage: %s%s did not run%s",
                       hole->first_test, hole->count > 1 ? others : "", hole->cause);
    }
}

void coverage_clear(struct coverage *coverage)
{
    HASH_CLEAR(hh, coverage->holes);
    arena_clear(&coverage->arena);
}
