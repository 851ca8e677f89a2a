/* What the files of a hunt share. */
#pragma once

#include "controller/debug/hunt/hunt.h"

/* The cells of one host, device or kind. They take turns, so that whatever drifts with time
 * touches them all alike. */
struct place {
    struct hunt *hunt;
    struct hunt_cell *cells;
    size_t cell_count, turn;
    unsigned shares, slots;
    unsigned pending;
    struct task *load;
    struct logbook *load_attempt; /* while it runs; its written files go there */
    bool load_failed;
};

void hunt_stop(struct hunt *hunt);

struct placement place_placement(const struct place *place);
/* Starts what is due, and ends the load after the last run. */
void place_advance(struct place *place);
void place_add_run(struct place *place, struct hunt_cell *cell);
void place_add_load(struct place *place);
void place_check_room_for_load(struct place *place);
