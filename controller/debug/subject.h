/* What a hunt or a bisection runs again and again: a program or a recorded job, with the places and
 * the variations to run it in. */
#pragma once

#include "controller/attempt/matrix.h"

struct subject {
    struct planner *planner;
    struct pool_settings pool;
    struct plan_request request;
    struct placement placement;
    enum each each;
    struct matrix matrix; /* has its variations; its cells are made once the hosts have answered */
};

/* The request for one run. It borrows from the subject, from `vary` and from the arena. */
void subject_describe(const struct subject *subject, const struct strings *vary,
                      struct plan_request *ret, struct arena *arena);

struct cell_room {
    unsigned shares; /* of all its sites */
    unsigned slots;  /* of its host; 0 if that has not answered */
};

struct cell_room cell_room_of(const struct cell *cell, const struct dispatch *dispatch);
