/* Writes the rules under which a run would have been as expected. */
#pragma once

#include "controller/attempt/matrix.h"
#include "controller/model/status.h"

struct baseline {
    ARRAY(struct sighting) sightings;
};

/* What it points to must last until the rules are written. */
struct sighting {
    const char *test;
    const struct site *site; /* NULL if it never got to one */
    const struct cell *cell;
    enum status status;
};

/* Takes one result of a test that ran, or that is STATUS_NOT_RUN. */
void baseline_add(struct baseline *baseline, const struct sighting *sighting);
void baseline_write(struct baseline *baseline, struct buffer *out);
void baseline_clear(struct baseline *baseline);
