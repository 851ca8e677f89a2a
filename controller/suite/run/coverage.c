#include "controller/suite/run/coverage.h"

#include <stdlib.h>
#include <uthash.h>

enum {
    CELLS_NAMED = 4
};

struct hole {
    char *needs;
    const char *first_test;
    size_t skips;
    struct strings cells; /* one more than are named, at most */
    UT_hash_handle hh;
};

void coverage_add(struct coverage *coverage, const struct pool_settings *pool,
                  const struct test *test, const char *cell)
{
    const struct test_traits *traits = test->traits;
    auto_strings struct strings all = { 0 };
    if (traits->required)
        strings_add(&all, traits->required);
    strings_add_all(&all, &pool->require);
    auto_free char *required = strings_join(&all, "; ");
    struct placement anywhere = { all.count ? required : NULL, traits->unsupported,
                                  traits->has_gpus ? (int)traits->gpus : pool->gpus };
    auto_free char *needs = placement_describe(&anywhere, &pool->devices);
    struct hole *hole;
    HASH_FIND_STR(coverage->holes, needs, hole);
    if (!hole) {
        hole = xalloc(sizeof *hole);
        *hole = (struct hole){ xstrdup(needs), test->name };
        HASH_ADD_STR(coverage->holes, needs, hole);
    }
    hole->skips++;
    if (cell && hole->cells.count <= CELLS_NAMED)
        strings_add_new(&hole->cells, cell);
}

void coverage_report(const struct coverage *coverage, struct results *results)
{
    for (const struct hole *hole = coverage->holes; hole; hole = hole->hh.next) {
        auto_buffer struct buffer cells = { 0 };
        for (size_t i = 0; i < hole->cells.count; i++)
            buffer_format(&cells, "\n%s%s", i < CELLS_NAMED ? "not on " : "nor on others",
                          i < CELLS_NAMED ? hole->cells.items[i] : "");
        results_notice(results, "coverage",
                       "hole in coverage: %zu skipped for want of %s, such as %s%s", hole->skips,
                       *hole->needs ? hole->needs : "a device", hole->first_test,
                       buffer_text(&cells));
    }
}

void coverage_clear(struct coverage *coverage)
{
    struct hole *hole = coverage->holes;
    HASH_CLEAR(hh, coverage->holes);
    for (struct hole *next; hole; hole = next) {
        next = hole->hh.next;
        strings_clear(&hole->cells);
        free(hole->needs);
        free(hole);
    }
}
