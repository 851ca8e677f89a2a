#include "controller/suite/run/failures.h"

#include <stdlib.h>

enum {
    /* Any beyond these are run from their records. */
    RERUNNABLES_MAX = 10000
};

void rerunnables_add(struct rerunnables *all, const struct request_settings *settings,
                     const struct test *test, const struct cell *cell, const char *const *earlier,
                     const struct outcome *outcome, bool is_known_flaky)
{
    struct arena *arena = &all->arena;
    if (all->list.count == RERUNNABLES_MAX)
        return;
    bool held_one = *outcome->devices && !strchr(outcome->devices, ',');
    struct rerunnable added = { arena_strdup(arena, outcome->job),
                                held_one ? arena_strdup(arena, outcome->devices) : NULL,
                                ending_of(outcome->exit),
                                test,
                                .placement = request_placement(settings, test, cell, arena),
                                request_timeout_ms(settings, test),
                                is_known_flaky };
    request_describe(settings, test, cell->vary, &added.request, arena);
    auto_strings struct strings folders = { 0 };
    list_each(folder, earlier)
        strings_add(&folders, *folder);
    added.request.earlier = earlier ? request_keep_list(&folders, arena) : NULL;
    array_push(&all->list, added);
}

void rerunnables_clear(struct rerunnables *all)
{
    free(all->list.items);
    arena_clear(&all->arena);
}
