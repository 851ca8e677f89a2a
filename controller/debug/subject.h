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
    /* A recorded job, once for each choice of layers among the variations. */
    ARRAY(struct subject_replay {
        struct layer_stack layers;
        Rrun__Start *start;
        struct inputs *inputs;
    }) replays;
};

/* For a recorded job; see replay_files(). Release them before the planner is freed. */
void subject_make_replays(struct subject *subject, const Rrun__Start *start, const Rrun__Tree *tree,
                          const char *spool, struct arena *arena);
void subject_release_replays(struct subject *subject);

/* The request for one run. It borrows from the subject, from `vary` and from the arena. */
void subject_describe(const struct subject *subject, const struct strings *vary,
                      struct plan_request *ret, struct arena *arena);

struct cell_room {
    unsigned shares; /* of all its sites */
    unsigned slots;  /* of its host; 0 if that has not answered */
};

struct cell_room cell_room_of(const struct cell *cell, const struct dispatch *dispatch);
