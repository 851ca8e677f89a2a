/* What each command touched on demand, kept between calls so that it can be sent up front. */
#pragma once

#include "controller/files/find/inventory.h"

struct remembered {
    struct strings opened, looked_up, listed;
};

/* Leaves out what no run has confirmed for some days, unless `all`. */
void remembered_load(const struct workspace *workspace, const struct digest *habit, bool all,
                     struct remembered *ret);
/* Adds what a job reports, as far as it lies below the inventory's roots. */
void remembered_add(const struct inventory *inventory, const struct digest *habit,
                    const Rrun__FileReport *report);
void remembered_clear(struct remembered *remembered);
