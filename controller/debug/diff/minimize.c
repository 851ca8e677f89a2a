#include "controller/debug/diff/minimize.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

struct tried_set {
    const bool *taken;
    int fails;
};

struct cause_search {
    size_t count;
    minimize_try *try_set;
    void *context;
    bool *causes;
    ARRAY(struct tried_set) tried;
    struct arena arena;
};

/* Tries the causes found so far together with the first `prefix` differences. */
static int fails_with(struct cause_search *search, size_t prefix)
{
    bool *taken = arena_new(&search->arena, bool, search->count);
    size_t taken_count = 0;
    for (size_t i = 0; i < search->count; i++)
        taken_count += taken[i] = i < prefix || search->causes[i];
    if (taken_count == 0 || taken_count == search->count)
        return taken_count != 0;
    array_each(set, &search->tried)
        if (memcmp(set->taken, taken, search->count) == 0)
            return set->fails;
    int fails = search->try_set(search->context, taken);
    array_push(&search->tried, (struct tried_set){ taken, fails });
    return fails;
}

/* The last member of the shortest failing prefix is a cause, and the others lie before it. */
static int find_causes(struct cause_search *search)
{
    int fails = 0;
    for (size_t failing = search->count; failing && (fails = fails_with(search, 0)) == 0;) {
        for (size_t passing = 0; failing - passing > 1;) {
            size_t middle = (passing + failing) / 2;
            if ((fails = fails_with(search, middle)) < 0)
                return -1;
            *(fails ? &failing : &passing) = middle;
        }
        search->causes[--failing] = true;
    }
    return SMALLER(fails, 0);
}

/* Where one difference masks another, the search can have picked up more than it needs. */
static int drop_needless(struct cause_search *search)
{
    for (size_t i = 0; i < search->count;) {
        int fails = 0;
        if (search->causes[i]) {
            search->causes[i] = false;
            if ((fails = fails_with(search, 0)) < 0)
                return -1;
            search->causes[i] = !fails;
        }
        i = fails ? 0 : i + 1;
    }
    return 0;
}

int minimize(size_t count, minimize_try *try_set, void *context, bool *ret_causes)
{
    struct cause_search search = { count, try_set, context, ret_causes };
    memset(ret_causes, 0, count);
    int result = find_causes(&search) < 0 ? -1 : drop_needless(&search);
    free(search.tried.items);
    arena_clear(&search.arena);
    return result;
}
