/* What each command touched on demand, kept between calls so that it can be sent up front. */
#pragma once

#include "controller/files/find/tree.h"

struct remembered {
    struct strings opened, looked_up, listed;
};

/* Leaves out what no run has confirmed for some days, unless `all`. */
void remembered_load(const struct workspace *workspace, const struct digest *command_id, bool all,
                     struct remembered *ret);
/* Adds what a job touched, as far as it lies below the tree's roots. */
void remembered_add(const struct tree *tree, const struct digest *command_id,
                    const struct remembered *touched);
void remembered_clear(struct remembered *remembered);
