/* The cells that --each, --vary, --image and --driver make. Every test runs once in each. */
#pragma once

#include "controller/dispatch/dispatch.h"

enum {
    MATRIX_MAX_VARIATIONS = 4096
};

enum each {
    EACH_NONE = -1,
    EACH_KIND,
    EACH_HOST,
    EACH_DEVICE
};

struct cell {
    const char *name;                 /* what --each chose, for people; NULL without --each */
    const char *host, *device, *kind; /* for a placement; each may be NULL */
    const struct strings *vary;       /* NAME=VALUE each, or NAME for one that is unset */
    const struct strings *layers;     /* NAME=VALUE for each layer that all cells have alike */
    const char *driver;               /* for a placement, and for rules before a test runs */
    bool kind_has_device;
};

struct matrix {
    ARRAY(struct strings) variations; /* at least one, which is empty without --vary */
    struct strings layers;
    ARRAY(struct cell) cells;
    struct strings silent_hosts; /* those that have a cell because their devices are not known */
    struct arena arena;
};

/* Combines the values of --vary: each value of a name with each of every other name. An
 * option for layers that has several values counts as one more name. */
int matrix_vary(struct matrix *matrix, const struct strings *vary, const struct plan_settings *plan,
                struct error *err);
/* Then makes the cells, at least one, of the places that --require and --device leave. With --each
 * every host must have answered or failed by now; without it `dispatch` may be NULL. */
void matrix_make_cells(struct matrix *matrix, enum each each, const struct pool_settings *pool,
                       const struct dispatch *dispatch);
/* Whether a checked expression names a NAME=VALUE that some cell has. */
bool matrix_decides(const struct matrix *matrix, const char *expression);
void matrix_clear(struct matrix *matrix);

void cell_confine(const struct cell *cell, struct placement *placement);
bool cell_has_site(const struct cell *cell, const struct site *site);
/* The expression with each name that spells one of the cell's NAME=VALUE made true. */
char *cell_apply(const struct cell *cell, const char *expression) NEVER_NULL;
/* Whether a checked expression holds in the cell, at a site that may be NULL. */
bool cell_satisfies(const struct cell *cell, const struct site *site, const char *expression);
