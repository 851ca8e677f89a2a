#include "controller/debug/why/notebook.h"

#include <stdlib.h>
#include <string.h>

static struct page *find(const struct notebook *notebook, struct experiment wanted)
{
    array_each(page, &notebook->pages) {
        struct experiment own = (*page)->experiment;
        if (own.kind == wanted.kind && own.index == wanted.index && own.series == wanted.series &&
            own.twin == wanted.twin && own.count == wanted.count &&
            (!own.count || !memcmp(own.taken, wanted.taken, own.count)))
            return *page;
    }
    return NULL;
}

const struct page *notebook_find(const struct notebook *notebook, struct experiment experiment)
{
    return find(notebook, experiment);
}

struct page *notebook_open(struct notebook *notebook, struct experiment experiment)
{
    struct page *page = find(notebook, experiment);
    if (page)
        return page;
    page = arena_new(&notebook->arena, struct page, 1);
    page->experiment = experiment;
    if (experiment.count)
        page->experiment.taken = arena_copy(&notebook->arena, experiment.taken, experiment.count);
    array_push(&notebook->pages, page);
    return page;
}

unsigned notebook_count_runs(const struct notebook *notebook)
{
    size_t runs = 0;
    array_each(page, &notebook->pages)
        runs += (*page)->runs.count;
    return (unsigned)runs;
}

void notebook_clear(struct notebook *notebook)
{
    array_each(page, &notebook->pages)
        free((*page)->runs.items);
    free(notebook->pages.items);
    arena_clear(&notebook->arena);
}

struct counts page_count(const struct page *page, unsigned most)
{
    struct counts counts = { 0 };
    for (; page && counts.runs < SMALLER(page->runs.count, most); counts.runs++) {
        counts.failures += page->runs.items[counts.runs] == SEEN_FAILURE;
        counts.others += page->runs.items[counts.runs] == SEEN_OTHER_FAILURE;
    }
    return counts;
}

void counts_add(struct counts *sum, struct counts more)
{
    sum->runs += more.runs;
    sum->failures += more.failures;
    sum->others += more.others;
}

size_t experiment_count_taken(struct experiment experiment)
{
    size_t taken = 0;
    for (size_t i = 0; i < experiment.count; i++)
        taken += experiment.taken[i];
    return taken;
}
