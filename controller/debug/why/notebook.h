/* The experiments that were made on one failure, and how each of their runs ended. */
#pragma once

#include "base/memory.h"

/* Unless its kind says otherwise, the test has its own process, and to itself the device on which
 * it failed. */
enum experiment_kind {
    EXPERIMENT_ALONE,
    EXPERIMENT_BESIDE,    /* the neighbours that are `taken` */
    EXPERIMENT_AFTER,     /* the earlier cases that are `taken` */
    EXPERIMENT_COLD,      /* with no kept kernels */
    EXPERIMENT_ELSEWHERE, /* at the other place of this `index` */
    EXPERIMENT_CHECKED,   /* under the checker of this `index`; a complaint counts as the failure */
    EXPERIMENT_MIXED, /* the pass of this `index`, with the failure's differences that are `taken`
                       */
};

struct experiment {
    enum experiment_kind kind;
    unsigned index;
    const bool *taken;
    size_t count;    /* of `taken` */
    unsigned series; /* the runs that prove a suspicion are not those that raised it */
    unsigned twin;   /* unless 0, that twin stands in for the device on which it failed */
};

enum sighting {
    SEEN_PASS,
    SEEN_FAILURE, /* like the one that is looked into */
    SEEN_OTHER_FAILURE,
};

struct counts {
    unsigned runs, failures, others;
};

struct page {
    struct experiment experiment;
    ARRAY(enum sighting) runs;
    const char *trouble; /* why it gets no more runs, or NULL */
    unsigned void_runs;  /* that said nothing, and are not among `runs` */
};

struct notebook {
    ARRAY(struct page *) pages;
    struct arena arena;
};

/* Gives NULL if the experiment was never begun. */
const struct page *notebook_find(const struct notebook *notebook, struct experiment experiment);
/* Adds the page if it is missing. It lasts as long as the notebook. */
struct page *notebook_open(struct notebook *notebook, struct experiment experiment) NEVER_NULL;
unsigned notebook_count_runs(const struct notebook *notebook);
void notebook_clear(struct notebook *notebook);

/* Of its first `most` runs. Takes NULL. */
struct counts page_count(const struct page *page, unsigned most);
void counts_add(struct counts *sum, struct counts more);
size_t experiment_count_taken(struct experiment experiment);
